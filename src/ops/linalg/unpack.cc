// One source for both platforms: a CUDA build compiles this file as CUDA.
#include "ops/linalg/unpack.h"

#include <algorithm>

#include "base/math.h"
#include "ops/iterator/elements.h"
#include "ops/linalg/batch.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/for_range.h"

namespace skerry::dense {
namespace {

/// `whole` starts as a copy of the factors, and keeps the triangle that has its shape. The other
/// moves to `square`. A call takes `run` elements of one row.
template <class T>
struct MoveTriangle {
  SKERRY_HOST_DEVICE void operator()(int64_t index, T* whole, T* square) const {
    const int64_t side = rows < columns ? rows : columns;
    const int64_t line = run == 1 ? index / side : index;
    const int64_t row = line % side;
    const int64_t first = run == 1 ? index % side : 0;
    T* from = whole + (line / side * rows + row) * columns;
    T* lower = rows > columns ? from : square + line * side;
    T* upper = rows > columns ? square + line * side : from;
    int64_t j = first;
    for (const int64_t end = row < first + run ? row : first + run; j < end; ++j) {
      lower[j] = from[j];
      upper[j] = T{};
    }
    for (; j < first + run; ++j) {
      upper[j] = from[j];
      lower[j] = T{};
    }
    if (first <= row && row < first + run) lower[row] = convert<T>(1);
  }

  int64_t rows;
  int64_t columns;
  int64_t run;  ///< 1 on a GPU, whose threads should take neighbours, and else a row of `square`.
};

template <class T>
struct PlaceOne {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int64_t* order, T* matrices) const {
    matrices[(i - i % side + order[i]) * side + i % side] = convert<T>(1);
  }

  int64_t side;
};

template <class Visitor>
void visit_factor_type(DType dtype, const Visitor& visitor) {
  visit_among<float, double, Complex<float>, Complex<double>>(dtype, visitor);
}

template <class T>
BufferView<T> elements_of(const Tensor& packed) {
  return {static_cast<T*>(packed.mutable_raw_data()), packed.size(), packed.device()};
}

}  // namespace

Triangles split_triangles(const Context& context, const Tensor& lu) {
  const int64_t rows = rows_of(lu);
  const int64_t columns = columns_of(lu);
  const int64_t side = std::min(rows, columns);
  const Tensor whole = astype(context, lu, lu.dtype());
  const Tensor square = Tensor::empty(context, followed_by(batch_of(lu), {side, side}), lu.dtype());
  if (square.size() > 0) {
    const int64_t run = context.device() == cpu() ? side : 1;
    const Range calls{square.size() / run, "lu_unpack", ceil_div(Range::kDefaultGrain, run)};
    visit_factor_type(lu.dtype(), [&]<class T>() {
      for_range(context.stream(), calls, MoveTriangle<T>{rows, columns, run}, elements_of<T>(whole),
                elements_of<T>(square));
    });
  }
  return rows > columns ? Triangles{whole, square} : Triangles{square, whole};
}

Tensor permutation_matrices(const Context& context, const Tensor& order, DType dtype) {
  const int64_t side = order.shape().back();
  Tensor matrices = Tensor::zeros(context, followed_by(order.shape(), {side}), dtype);
  visit_factor_type(dtype, [&]<class T>() {
    for_range(context.stream(), {order.size(), "lu_unpack"}, PlaceOne<T>{side},
              order.view<const int64_t>(), elements_of<T>(matrices));
  });
  return matrices;
}

}  // namespace skerry::dense
