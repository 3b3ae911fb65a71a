// A `MapJob` on the CPU: each stage is a plain loop over a block that stays in the L1 cache.
#include <algorithm>

#include "base/visit_dtype.h"
#include "nn/row_kernels.h"
#include "ops/iterator/convert.h"
#include "skerry/iterator/loops.h"

namespace skerry::nn {
namespace {

constexpr int64_t kBlockElements = 2048;

template <class Sum>
class Block {
 public:
  Block(int64_t row, int64_t rows, int64_t column, int64_t columns)
      : row_(row), rows_(rows), column_(column), columns_(columns) {}

  void run(const MapJob<Sum>& job) {
    load(job.x, x_);
    if (job.scale != nullptr) {
      for_each(x_, [scale = job.scale, shift = job.shift](Sum x, int64_t column) {
        return x * scale[column] + shift[column];
      });
    }
    if (is_binary(job.function)) load(job.y, y_);
    if (job.y_scale != nullptr) scale_by(job.y_scale, y_);
    if (job.function != Function::kIdentity)
      visit_function(job.function, [&]<Function kFunction>() { apply<kFunction>(job.a, job.b); });
    if (job.relu) apply<Function::kRelu>(0, 0);
    if (job.out_factor != nullptr) scale_by(job.out_factor, x_);
    store(job.out);
  }

 private:
  /// Calls `visit(elements of the view, place in the block, count)` for each run without a gap.
  template <class T, class Visit>
  void for_each_run(const RowsView& view, Visit visit) const {
    if (view.rows == nullptr && view.stride == columns_)
      return visit(view.row<T>(row_) + column_, 0, rows_ * columns_);
    for (int64_t i = 0; i < rows_; ++i)
      visit(view.row<T>(row_ + i) + column_, i * columns_, columns_);
  }

  template <class Visit>
  static void visit_storage(DType dtype, Visit visit) {
    visit_dtype<float, uint8_t, int8_t, double, Float16, BFloat16>(dtype, visit);
  }

  /// Halves have conversion instructions, which a compiler would not find.
  template <class T>
  static constexpr bool kIsHalf = std::is_class_v<T>;

  void load(const RowsView& view, Sum* block) const {
    visit_storage(view.dtype, [&]<class T>() {
      if (view.columns != nullptr) {
        for (int64_t i = 0; i < rows_; ++i) {
          const T* row = view.row<T>(row_ + i);
          for (int64_t c = 0; c < columns_; ++c)
            block[i * columns_ + c] = static_cast<Sum>(row[view.columns[column_ + c]]);
        }
        return;
      }
      for_each_run<T>(view, [&](const T* from, int64_t at, int64_t count) {
        if constexpr (kIsHalf<T>) {
          dense::convert_array(view.dtype, from, dtype_of<Sum>(), block + at, count);
        } else {
          SKERRY_INDEPENDENT_LOOP
          for (int64_t i = 0; i < count; ++i) block[at + i] = static_cast<Sum>(from[i]);
        }
      });
    });
  }

  void store(const RowsView& view) const {
    visit_storage(view.dtype, [&]<class T>() {
      for_each_run<T>(view, [&](T* to, int64_t at, int64_t count) {
        const Sum* from = x_ + at;
        if constexpr (kIsHalf<T>) {
          dense::convert_array(dtype_of<Sum>(), from, view.dtype, to, count);
        } else if constexpr (std::is_integral_v<T>) {
          SKERRY_INDEPENDENT_LOOP
          for (int64_t i = 0; i < count; ++i) to[i] = to_code<T>(static_cast<float>(from[i]));
        } else {
          SKERRY_INDEPENDENT_LOOP
          for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(from[i]);
        }
      });
    });
  }

  template <class Change>
  void for_each(Sum* block, Change change) const {
    const int64_t first = column_;
    const int64_t columns = columns_;
    for (int64_t i = 0; i < rows_; ++i, block += columns) {
      SKERRY_INDEPENDENT_LOOP
      for (int64_t c = 0; c < columns; ++c) block[c] = change(block[c], first + c);
    }
  }

  void scale_by(const Sum* factors, Sum* block) const {
    for_each(block, [factors](Sum x, int64_t column) { return x * factors[column]; });
  }

  template <Function kFunction>
  void apply(Sum a, Sum b) {
    const int64_t count = rows_ * columns_;
    for (int64_t i = 0; i < count; ++i)
      x_[i] = evaluate<kFunction, Sum>(x_[i], is_binary(kFunction) ? y_[i] : 0, a, b);
  }

  const int64_t row_;
  const int64_t rows_;
  const int64_t column_;
  const int64_t columns_;
  alignas(64) Sum x_[kBlockElements];
  alignas(64) Sum y_[kBlockElements];
};

template <class Sum>
void map_blocks(const MapJob<Sum>* job, int64_t row, int64_t rows, int64_t column,
                int64_t columns) {
  const int64_t width = std::min(columns, kBlockElements);
  const int64_t height = kBlockElements / width;
  for (int64_t i = 0; i < rows; i += height) {
    for (int64_t c = 0; c < columns; c += width) {
      Block<Sum>(row + i, std::min(height, rows - i), column + c, std::min(width, columns - c))
          .run(*job);
    }
  }
}

}  // namespace

template <class Sum>
void map_part(const MapJob<Sum>& job, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  if constexpr (std::is_same_v<Sum, float>) {
    detail::vectorised<map_blocks<Sum>, Sum>()(&job, row, rows, column, columns);
  } else {
    map_blocks(&job, row, rows, column, columns);
  }
}

template void map_part(const MapJob<float>&, int64_t, int64_t, int64_t, int64_t);
template void map_part(const MapJob<double>&, int64_t, int64_t, int64_t, int64_t);

}  // namespace skerry::nn
