// Cuts a product's output into tiles, and has OpenBLAS compute each on one thread.
#include <algorithm>
#include <string>

#include "base/math.h"
#include "base/visit_dtype.h"
#include "runtime/libraries/blas.h"
#include "runtime/libraries/cpu/openblas.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry::detail {
namespace {

using blas::Transpose;

/// The multiply-adds that pay for waking a thread.
constexpr double kWorkPerTile = 1 << 17;

/// Tiles are multiples of this, which keeps vectors full and threads off each other's cache lines.
constexpr int64_t kTileMultiple = 16;

// The C interface's constants are fixed by its standard, so the build needs no header.
constexpr int kRowMajor = 101;

int cblas_code(Transpose transpose) {
  if (transpose == Transpose::kNo) return 111;
  return transpose == Transpose::kYes ? 112 : 113;
}

template <class T>
struct Routines {
  static constexpr bool kReal = std::is_floating_point_v<T>;
  using Scalar = std::conditional_t<kReal, T, const T*>;
  using Gemv = void(int order, int transpose, int rows, int columns, Scalar alpha, const T* a,
                    int a_stride, const T* x, int x_stride, Scalar beta, T* y, int y_stride);
  using Gemm = void(int order, int transpose_a, int transpose_b, int m, int n, int k, Scalar alpha,
                    const T* a, int a_stride, const T* b, int b_stride, Scalar beta, T* c,
                    int c_stride);

  explicit Routines(const SharedLibrary& library)
      : gemv(library.function<Gemv>(name("gemv").c_str())),
        gemm(library.function<Gemm>(name("gemm").c_str())) {}

  static std::string name(std::string_view routine) {
    const char letter = kReal ? (sizeof(T) == 4 ? 's' : 'd') : (sizeof(T) == 8 ? 'c' : 'z');
    return fmt::format("cblas_{}{}", letter, routine);
  }

  static Scalar pass(const T& value) {
    if constexpr (kReal) {
      return value;
    } else {
      return &value;
    }
  }

  Gemv* gemv;
  Gemm* gemm;
};

struct Tile {
  int64_t rows;
  int64_t columns;
};

/// Cuts m × n into at most `parts` tiles: as small as can be, and then as square, since each tile
/// packs its own rows of a and columns of b.
Tile choose_tile(int64_t m, int64_t n, int parts) {
  const auto cut = [](int64_t size, int ways) {
    return std::min(size, round_up(ceil_div(size, ways), kTileMultiple));
  };
  const auto cost = [](Tile tile) {
    return (tile.rows + kTileMultiple) * (tile.columns + kTileMultiple);
  };
  Tile best{m, n};
  for (int down = 1; down <= parts; ++down) {
    const Tile tile{cut(m, down), cut(n, parts / down)};
    if (cost(tile) < cost(best)) best = tile;
  }
  return best;
}

template <class T>
void multiply_tile(const Routines<T>& routines, const Product& p, int64_t item, int64_t row,
                   int64_t column, Tile tile) {
  const int m = static_cast<int>(std::min(tile.rows, p.m - row));
  const int n = static_cast<int>(std::min(tile.columns, p.n - column));
  const bool plain_a = p.a.transpose == Transpose::kNo;
  const bool plain_b = p.b.transpose == Transpose::kNo;
  const T* a = static_cast<const T*>(p.a.data) + item * p.a.batch_stride +
               row * (plain_a ? p.a.row_stride : 1);
  const T* b = static_cast<const T*>(p.b.data) + item * p.b.batch_stride +
               column * (plain_b ? 1 : p.b.row_stride);
  T* c = static_cast<T*>(p.c.data) + item * p.c.batch_stride + row * p.c.row_stride + column;
  const T alpha = scalar_as<T>(p.alpha);
  const T beta = scalar_as<T>(p.beta);
  if (p.is_matrix_vector()) {
    // gemv scales y by multiplying in some releases, which would keep a NaN.
    for (int64_t i = 0; beta == T{0} && i < m; ++i) c[i * p.c.row_stride] = 0;
    routines.gemv(kRowMajor, cblas_code(p.a.transpose), plain_a ? m : p.k, plain_a ? p.k : m,
                  routines.pass(alpha), a, p.a.row_stride, b, p.b.row_stride, routines.pass(beta),
                  c, p.c.row_stride);
  } else {
    routines.gemm(kRowMajor, cblas_code(p.a.transpose), cblas_code(p.b.transpose), m, n, p.k,
                  routines.pass(alpha), a, p.a.row_stride, b, p.b.row_stride, routines.pass(beta),
                  c, p.c.row_stride);
  }
}

template <class T>
void multiply_tiles(const Routines<T>& routines, const Product& p) {
  const int workers = std::min(get_num_threads(), kMaxOpenBlasCalls);
  const double tiles_of_work = static_cast<double>(p.m) * p.n * p.k / kWorkPerTile;
  const auto threads_per_item = static_cast<double>(ceil_div(workers, p.count));
  const Tile tile =
      choose_tile(p.m, p.n, static_cast<int>(std::clamp(tiles_of_work, 1.0, threads_per_item)));
  const int64_t across = ceil_div(p.n, tile.columns);
  const int64_t tiles = ceil_div(p.m, tile.rows) * across;
  const auto grain = static_cast<int64_t>(std::max(1.0, 1 / tiles_of_work));
  parallel_for(p.count * tiles, grain, workers, [&](int64_t begin, int64_t end, int /*worker*/) {
    const SerialOpenBlas serial;
    for (int64_t i = begin; i < end; ++i) {
      multiply_tile(routines, p, i / tiles, i % tiles / across * tile.rows,
                    i % across * tile.columns, tile);
    }
  });
}

template <class T>
T element(const auto& matrix, int64_t item, int64_t row, int64_t column) {
  if (matrix.transpose != Transpose::kNo) std::swap(row, column);
  const T value = static_cast<const T*>(
      matrix.data)[item * matrix.batch_stride + row * matrix.row_stride + column];
  if constexpr (!std::is_floating_point_v<T>) {
    if (matrix.transpose == Transpose::kConjugate) return std::conj(value);
  }
  return value;
}

/// For a machine without OpenBLAS. A task takes a block of c, and packs a panel of b at a time.
template <class T>
void multiply_plainly(const Product& p) {
  constexpr int64_t kRows = 64;
  constexpr int64_t kColumns = 16;
  constexpr int64_t kDepth = 128;
  const int64_t across = ceil_div(p.n, kColumns);
  const int64_t blocks = ceil_div(p.m, kRows) * across;
  parallel_for(p.count * blocks, 1, [&](int64_t task, int64_t /*end*/) {
    const int64_t item = task / blocks;
    const int64_t top = task % blocks / across * kRows;
    const int64_t left = task % across * kColumns;
    const int64_t rows = std::min(kRows, p.m - top);
    const int64_t columns = std::min(kColumns, p.n - left);
    T sums[kRows][kColumns] = {};
    T panel[kDepth][kColumns] = {};
    for (int64_t first = 0; first < p.k; first += kDepth) {
      const int64_t depth = std::min(kDepth, p.k - first);
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t j = 0; j < columns; ++j)
          panel[k][j] = element<T>(p.b, item, first + k, left + j);
      }
      for (int64_t i = 0; i < rows; ++i) {
        T part[kColumns] = {};
        for (int64_t k = 0; k < depth; ++k) {
          const T factor = element<T>(p.a, item, top + i, first + k);
          for (int64_t j = 0; j < kColumns; ++j) part[j] += factor * panel[k][j];
        }
        for (int64_t j = 0; j < kColumns; ++j) sums[i][j] += part[j];
      }
    }
    const T beta = scalar_as<T>(p.beta);
    for (int64_t i = 0; i < rows; ++i) {
      T* c =
          static_cast<T*>(p.c.data) + item * p.c.batch_stride + (top + i) * p.c.row_stride + left;
      for (int64_t j = 0; j < columns; ++j) {
        c[j] = scalar_as<T>(p.alpha) * sums[i][j] + (beta == T{0} ? beta : beta * c[j]);
      }
    }
  });
}

}  // namespace

void multiply_on_cpu(const Stream& stream, const Product& product) {
  visit_dtype<float, double, std::complex<float>, std::complex<double>>(
      product.dtype, [&]<class T>() {
        if (!has_openblas()) return enqueue(stream, [product] { multiply_plainly<T>(product); });
        // Outside the task, so that a missing routine is an error at the call.
        static const Routines<T> routines(openblas(product.op));
        enqueue(stream, [product] { multiply_tiles(routines, product); });
      });
}

}  // namespace skerry::detail
