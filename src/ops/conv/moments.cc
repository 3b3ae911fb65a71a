#include "ops/conv/moments.h"

#include <algorithm>

#include "base/math.h"
#include "base/real.h"
#include "ops/conv/strip.h"
#include "skerry/runtime/for_range.h"

namespace skerry::conv {
namespace {

constexpr int64_t kBandRows = Moments::kBandRows;

SKERRY_HOST_DEVICE int64_t rows_in(int64_t band, int64_t rows) {
  return (band + 1) * kBandRows < rows ? kBandRows : rows - band * kBandRows;
}

/// Two passes over a band that stays in cache, so that a large mean costs the variance no digits.
template <class T, int kWidth>
struct MeasureBand {
  using Sum = SumType<T>;

  static MeasureBand of(const Tensor& matrix, const int32_t* order, const Tensor& bands) {
    return {matrix.data<T>(),  matrix.strides()[0], order,
            matrix.shape()[0], matrix.shape()[1],   bands.mutable_data<double>()};
  }

  SKERRY_HOST_DEVICE void operator()(int64_t i) const {
    const Strip<kWidth> strip(i, columns);
    measure(strip.item, strip.first, strip.width);
  }

  SKERRY_HOST_DEVICE void measure(int64_t band, int64_t first, int64_t width) const {
    const int64_t count = rows_in(band, rows);
    const auto row_at = [&](int64_t i) {
      const int64_t position = band * kBandRows + i;
      return data + (order != nullptr ? order[position] : position) * stride + first;
    };
    Sum means[kWidth] = {};
    for (int64_t i = 0; i < count; ++i) {
      const T* row = row_at(i);
      for (int64_t c = 0; c < width; ++c) means[c] += static_cast<Sum>(row[c]);
    }
    for (int64_t c = 0; c < width; ++c) means[c] /= static_cast<Sum>(count);
    Sum rests[kWidth] = {};
    Sum squares[kWidth] = {};
    for (int64_t i = 0; i < count; ++i) {
      const T* row = row_at(i);
      for (int64_t c = 0; c < width; ++c) {
        const Sum deviation = static_cast<Sum>(row[c]) - means[c];
        rests[c] += deviation;
        squares[c] += deviation * deviation;
      }
    }
    double* to = out + 2 * band * columns + first;
    for (int64_t c = 0; c < width; ++c) {
      const double error = rests[c] / static_cast<double>(count);
      to[c] = means[c] + error;
      to[columns + c] = squares[c] - error * rests[c];
    }
  }

  const T* data;
  int64_t stride;
  const int32_t* order;
  int64_t rows;
  int64_t columns;
  double* out;
};

template <class Sum, int kWidth>
struct JoinBands {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const double* bands, Sum* moments) const {
    const Strip<kWidth> strip(i, columns);
    double means[kWidth] = {};
    double squares[kWidth] = {};
    for (int64_t band = 0; band * kBandRows < rows; ++band) {
      const double* own = bands + 2 * band * columns + strip.first;
      const auto before = static_cast<double>(band * kBandRows);
      const auto count = static_cast<double>(rows_in(band, rows));
      const double share = count / (before + count);
      for (int64_t c = 0; c < strip.width; ++c) {
        const double gap = own[c] - means[c];
        means[c] += gap * share;
        squares[c] += own[columns + c] + gap * gap * (before * share);
      }
    }
    for (int64_t c = 0; c < strip.width; ++c) {
      moments[strip.first + c] = static_cast<Sum>(means[c]);
      moments[columns + strip.first + c] = static_cast<Sum>(
          squares[c] < 0 || rows == 0 ? 0 : squares[c] / static_cast<double>(rows));
    }
  }

  int64_t rows;
  int64_t columns;
};

}  // namespace

Moments::Moments(const Context& context, const Tensor& matrix, const int32_t* rows)
    : context_(context),
      matrix_(matrix),
      rows_(rows),
      bands_(Tensor::empty(context, {ceil_div(matrix.shape()[0], kBandRows), 2, matrix.shape()[1]},
                           DType::kFloat64)) {}

void Moments::measure() const {
  visit_real(matrix_.dtype(), [&]<class T>() {
    visit_strip(context_, [&]<int kWidth>() {
      for_range(context_.stream(),
                {bands_.shape()[0] * Strip<kWidth>::count(matrix_.shape()[1]), "moments", 8},
                MeasureBand<T, kWidth>::of(matrix_, rows_, bands_));
    });
  });
}

void Moments::measure(int64_t first_row, int64_t rows, int64_t first_column,
                      int64_t columns) const {
  visit_real(matrix_.dtype(), [&]<class T>() {
    const auto body = MeasureBand<T, kCpuStrip>::of(matrix_, rows_, bands_);
    for (int64_t row = first_row; row < first_row + rows; row += kBandRows) {
      for (int64_t done = 0; done < columns; done += kCpuStrip)
        body.measure(row / kBandRows, first_column + done,
                     std::min<int64_t>(kCpuStrip, columns - done));
    }
  });
}

Tensor Moments::finish() const {
  const int64_t columns = matrix_.shape()[1];
  Tensor moments = Tensor::empty(context_, {2, columns}, sum_dtype(matrix_.dtype()));
  visit_dtype<float, double>(moments.dtype(), [&]<class Sum>() {
    visit_strip(context_, [&]<int kWidth>() {
      for_range(context_.stream(), {Strip<kWidth>::count(columns), "moments", 1},
                JoinBands<Sum, kWidth>{matrix_.shape()[0], columns}, bands_.view<const double>(),
                moments.view<Sum>());
    });
  });
  return moments;
}

}  // namespace skerry::conv
