// A `MapJob` on the CPU: each stage is a plain loop over a block that stays in the L1 cache.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "base/visit_dtype.h"
#include "ops/iterator/convert.h"
#include "ops/iterator/cpu/loops.h"
#include "ops/rowwise/kernels.h"
#include "simd/targets.h"
#include "skerry/iterator/loops.h"

namespace skerry::rowwise {
namespace {

/// A job's value for each column. Those of narrow rows are repeated, so that loops stay long.
template <class Sum>
class PerColumn {
 public:
  PerColumn(const Sum* given, int64_t first, int64_t columns) : span(columns) {
    if (given == nullptr) return;
    values = given + first;
    if (2 * columns > kLongest) return;
    for (span = 0; span + columns <= kLongest; span += columns)
      std::copy_n(values, columns, repeated_ + span);
    values = repeated_;
  }

  PerColumn(const PerColumn&) = delete;
  PerColumn& operator=(const PerColumn&) = delete;

  const Sum* values = nullptr;
  int64_t span;

 private:
  static constexpr int64_t kLongest = 256;

  alignas(64) Sum repeated_[kLongest];
};

template <class Sum>
struct Vectors {
  Vectors(const MapJob<Sum>& job, int64_t first, int64_t columns)
      : scale(job.scale, first, columns),
        shift(job.scale != nullptr ? job.shift : nullptr, first, columns),
        y_scale(job.y_scale, first, columns),
        out_factor(job.out_factor, first, columns) {}

  PerColumn<Sum> scale;
  PerColumn<Sum> shift;
  PerColumn<Sum> y_scale;
  PerColumn<Sum> out_factor;
};

template <class Sum>
class Block {
 public:
  Block(int64_t row, int64_t rows, int64_t column, int64_t columns)
      : row_(row), rows_(rows), column_(column), columns_(columns) {}

  void run(const MapJob<Sum>& job, const Vectors<Sum>& vectors, const PartExcess& excess) {
    load(job.x, x_);
    if (!excess.x.empty()) add(excess.x, job.x, x_);
    if (job.epsilon >= 0) standardise(job.epsilon);
    if (job.scale != nullptr) {
      for_each(x_, vectors.scale.span,
               [scale = vectors.scale.values, shift = vectors.shift.values](Sum x, int64_t place) {
                 return x * scale[place] + shift[place];
               });
    }
    if (is_binary(job.function)) load(job.y, y_);
    if (!excess.y.empty()) add(excess.y, job.y, y_);
    if (job.y_scale != nullptr) scale_by(vectors.y_scale, y_);
    if (job.function != Function::kIdentity)
      visit_function(job.function, [&]<Function kFunction>() { apply<kFunction>(job.a, job.b); });
    if (job.relu) apply<Function::kRelu>(0, 0);
    if (job.out_factor != nullptr) scale_by(vectors.out_factor, x_);
    store(job.out, excess.out);
  }

 private:
  /// Calls `visit(elements of the view, place in the block, count)` for each run without a gap.
  template <class T, class Visit>
  void for_each_run(const RowsView& view, Visit visit) const {
    if (view.rows == nullptr && view.stride == columns_)
      return visit(view.row<T>(row_) + column_, 0, rows_ * columns_);
    const auto for_each_row = [&](auto count) {
      for (int64_t i = 0; i < rows_; ++i) visit(view.row<T>(row_ + i) + column_, i * count, count);
    };
    // Scans have so few channels that finding the length of a loop would cost more than its body.
    if (columns_ == 4) return for_each_row(std::integral_constant<int64_t, 4>());
    for_each_row(columns_);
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

  void add(std::span<const Excess> all, const RowsView& view, Sum* block) const {
    for (const Excess& excess : conv::in_rows(all, row_, row_ + rows_)) {
      Sum* const row = block + (excess.row - row_) * columns_;
      if (view.columns == nullptr) {
        if (const int64_t c = excess.column - column_; c >= 0 && c < columns_)
          row[c] += excess.amount;
        continue;
      }
      for (int64_t c = 0; c < columns_; ++c) {
        if (view.columns[column_ + c] == excess.column) row[c] += excess.amount;
      }
    }
  }

  template <class Code>
  void find_excess(int64_t first, int64_t count, std::vector<Excess>& found) const {
    for (int64_t i = first; i < first + count; ++i) {
      if (const auto value = static_cast<float>(x_[i]); !fits_code<Code>(value)) {
        found.push_back({static_cast<int32_t>(row_ + i / columns_),
                         static_cast<int32_t>(column_ + i % columns_), excess_of<Code>(value)});
      }
    }
  }

  /// In short runs, since one that does not fit is searched element by element.
  template <class Code>
  void store_codes(Code* to, int64_t first, int64_t count, std::vector<Excess>& found) const {
    constexpr int64_t kRun = 256;
    for (int64_t done = 0; done < count; done += kRun) {
      const Sum* const from = x_ + first + done;
      const int64_t length = std::min(kRun, count - done);
      int all_fit = 1;  // Not a bool, which would keep the loop from being vectorised.
      SKERRY_INDEPENDENT_LOOP
      for (int64_t i = 0; i < length; ++i) {
        to[done + i] = to_code<Code>(static_cast<float>(from[i]));
        all_fit &= int{fits_code<Code>(static_cast<float>(from[i]))};
      }
      if (all_fit == 0) find_excess<Code>(first + done, length, found);
    }
  }

  void store(const RowsView& view, std::vector<Excess>* found) const {
    visit_storage(view.dtype, [&]<class T>() {
      for_each_run<T>(view, [&](T* to, int64_t at, int64_t count) {
        const Sum* from = x_ + at;
        if constexpr (kIsHalf<T>) {
          dense::convert_array(dtype_of<Sum>(), from, view.dtype, to, count);
        } else if constexpr (std::is_integral_v<T>) {
          store_codes(to, at, count, *found);
        } else {
          SKERRY_INDEPENDENT_LOOP
          for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(from[i]);
        }
      });
    });
  }

  template <class Change>
  void for_each(Sum* block, int64_t span, Change change) const {
    for (int64_t left = rows_ * columns_; left > 0; left -= span, block += span) {
      const int64_t count = std::min(span, left);
      SKERRY_INDEPENDENT_LOOP
      for (int64_t i = 0; i < count; ++i) block[i] = change(block[i], i);
    }
  }

  /// The sum of `term(x)` over a row, in an order that does not depend on the vectors' length.
  template <class Term>
  Sum sum_of(const Sum* row, Term term) const {
    using Chains [[gnu::vector_size(8 * sizeof(Sum))]] = Sum;
    Chains even = {};
    Chains odd = {};
    int64_t c = 0;
    for (Chains next; c + 16 <= columns_; c += 16) {
      std::memcpy(&next, row + c, sizeof(next));
      term(even, next);
      std::memcpy(&next, row + c + 8, sizeof(next));
      term(odd, next);
    }
    even += odd;
    Sum total =
        ((even[0] + even[4]) + (even[2] + even[6])) + ((even[1] + even[5]) + (even[3] + even[7]));
    for (; c < columns_; ++c) term(total, row[c]);
    return total;
  }

  /// Each stage goes over several rows, whose sums then overlap in time.
  void standardise(Sum epsilon) {
    const Sum share = 1 / static_cast<Sum>(columns_);
    Sum* const means = y_;
    for (int64_t i = 0; i < rows_; ++i)
      means[i] = share * sum_of(x_ + i * columns_, [](auto& sum, const auto& x) { sum += x; });
    for (int64_t i = 0; i < rows_; ++i) {
      Sum* const row = x_ + i * columns_;
      const Sum mean = means[i];
      const Sum squares =
          sum_of(row, [mean](auto& sum, const auto& x) { sum += (x - mean) * (x - mean); });
      const Sum factor = 1 / std::sqrt(squares * share + epsilon);
      for (int64_t c = 0; c < columns_; ++c) row[c] = (row[c] - mean) * factor;
    }
  }

  void scale_by(const PerColumn<Sum>& factors, Sum* block) const {
    for_each(block, factors.span,
             [values = factors.values](Sum x, int64_t place) { return x * values[place]; });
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
  alignas(64) Sum x_[kLongestBlock];
  alignas(64) Sum y_[kLongestBlock];
};

template <class Sum>
void map_blocks(const MapJob<Sum>* job, int64_t row, int64_t rows, int64_t column, int64_t columns,
                const PartExcess* excess) {
  const int64_t width = std::min(columns, kLongestBlock);
  const int64_t height = kLongestBlock / width;
  for (int64_t c = 0; c < columns; c += width) {
    const int64_t own = std::min(width, columns - c);
    const Vectors<Sum> vectors(*job, column + c, own);
    for (int64_t i = 0; i < rows; i += height)
      Block<Sum>(row + i, std::min(height, rows - i), column + c, own).run(*job, vectors, *excess);
  }
}

}  // namespace

template <class Sum>
void map_part(const MapJob<Sum>& job, int64_t row, int64_t rows, int64_t column, int64_t columns,
              const PartExcess& excess) {
  if constexpr (std::is_same_v<Sum, float>) {
    auto loops = detail::vectorised<map_blocks<Sum>, Sum>();
#ifdef __x86_64__
    // What is left of a run after its whole vectors is done element by element.
    const bool has_long_runs =
        columns % 64 == 0 || (columns % 16 == 0 && job.out.stride == columns);
    if (has_long_runs && current_simd_target() == SimdTarget::kAvx512)
      loops = dense::with_avx512<map_blocks<Sum>>;
#endif
    loops(&job, row, rows, column, columns, &excess);
  } else {
    map_blocks(&job, row, rows, column, columns, &excess);
  }
}

template void map_part(const MapJob<float>&, int64_t, int64_t, int64_t, int64_t, const PartExcess&);
template void map_part(const MapJob<double>&, int64_t, int64_t, int64_t, int64_t,
                       const PartExcess&);

}  // namespace skerry::rowwise
