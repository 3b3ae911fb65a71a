// One source for both platforms.
#include "skerry/conv/sparse_dense.h"

#include <utility>

#include "base/check.h"
#include "base/math.h"
#include "base/real.h"
#include "ops/conv/sites.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

/// Where the channels of a cell lie in a dense tensor of any strides.
struct DenseLayout {
  static DenseLayout of(std::string_view op, const Tensor& dense, bool channels_first) {
    Dims shape = dense.shape();
    Dims strides = dense.strides();
    if (dense.ndim() < 3) {
      fail(op, "a dense tensor has a batch, channels and spatial axes, got shape {}", shape);
    }
    const int channel_axis = channels_first ? 1 : dense.ndim() - 1;
    DenseLayout layout{{}, shape[0], shape[channel_axis], strides[channel_axis], {}};
    shape.erase(shape.begin() + channel_axis);
    strides.erase(strides.begin() + channel_axis);
    layout.grid = conv::Grid::checked(op, Dims(shape.begin() + 1, shape.end()));
    std::copy(strides.begin(), strides.end(), layout.strides);
    return layout;
  }

  SKERRY_HOST_DEVICE int64_t offset_of(uint64_t key) const {
    int64_t site[kMaxSpatialAxes + 1];
    grid.site_of(key, site);
    int64_t offset = 0;
    for (int axis = 0; axis <= grid.ndim; ++axis) offset += site[axis] * strides[axis];
    return offset;
  }

  conv::Grid grid;
  int64_t batches;
  int64_t channels;
  int64_t channel_stride;
  int64_t strides[kMaxSpatialAxes + 1];
};

/// Each call moves a run of one site's channels: all on the CPU, one on a GPU.
template <class T>
struct MoveSite {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, const int32_t* rows) const {
    const int64_t position = i * run / layout.channels;
    if (keys[position] == kNone) return;
    const int64_t begin = i * run % layout.channels;
    const bool repeats = position > 0 && keys[position] == keys[position - 1];
    const int64_t row = (rows == nullptr ? position : rows[position]) * layout.channels;
    const int64_t cell = layout.offset_of(keys[position]);
    for (int64_t channel = begin; channel < begin + run; ++channel) {
      if (!to_dense) {
        to[row + channel] = repeats ? T{} : from[cell + channel * layout.channel_stride];
      } else if (!repeats) {
        to[cell + channel * layout.channel_stride] = from[row + channel];
      }
    }
  }

  DenseLayout layout;
  int64_t run;
  bool to_dense;
  const T* from;
  T* to;
};

void move_sites(std::string_view op, const Context& context, const conv::Sites& sites,
                const DenseLayout& layout, bool to_dense, const Tensor& from, const Tensor& to) {
  if (layout.channels == 0) return;
  const int64_t run = context.device() == cpu() ? layout.channels : 1;
  const TensorOperation operation(context.stream(), op, {&from}, {&to});
  visit_real(from.dtype(), [&]<class T>() {
    for_range(context.stream(),
              {sites.size() * (layout.channels / run), op, ceil_div(Range::kDefaultGrain, run)},
              MoveSite<T>{layout, run, to_dense, from.data<T>(), to.mutable_data<T>()},
              sites.keys.view(), sites.rows.view());
  });
}

Tensor gather_sites(std::string_view op, const Context& context, const conv::Sites& sites,
                    const DenseLayout& layout, const Tensor& dense) {
  Tensor features = Tensor::empty(context, {sites.size(), layout.channels}, dense.dtype());
  move_sites(op, context, sites, layout, /*to_dense=*/false, dense, features);
  return features;
}

conv::Sites checked_sites(std::string_view op, const Context& context, const Tensor& coords,
                          const conv::Grid& grid, int64_t batches) {
  conv::check_coords(op, context, coords, grid.ndim);
  return conv::sort_sites(op, context, packed(context, coords), grid,
                          std::min(batches - 1, grid.last_batch()), Duplicates::kAllow);
}

Tensor checked_dense(std::string_view op, const Context& context, std::string_view name,
                     const Tensor& dense) {
  Arguments(op, context).check_device(name, dense.device());
  check_real(op, name, dense.dtype());
  return is_aligned(dense) ? dense : clone(context, dense);
}

template <class T>
struct MarkOccupied {
  SKERRY_HOST_DEVICE void operator()(int64_t key, int32_t* marks) const {
    const T* cell = dense + layout.offset_of(key);
    for (int64_t channel = 0; channel < layout.channels && marks[key] == 0; ++channel) {
      if (static_cast<SumType<T>>(cell[channel * layout.channel_stride]) != 0) marks[key] = 1;
    }
  }

  DenseLayout layout;
  const T* dense;
};

struct ListOccupied {
  SKERRY_HOST_DEVICE void operator()(int64_t key, const int32_t* places, uint64_t* keys) const {
    if (places[key] != places[key + 1]) keys[places[key]] = key;
  }
};

}  // namespace

void conv::write_to_dense(std::string_view op, const Context& context, const Tensor& features,
                          const Sites& sites, const Tensor& dense, bool channels_first) {
  move_sites(op, context, sites, DenseLayout::of(op, dense, channels_first), /*to_dense=*/true,
             features, dense);
}

Tensor sparse_to_dense(const Context& context, const Tensor& features, const Tensor& coords,
                       const Dims& shape, int64_t batch_size, bool channels_first) {
  constexpr std::string_view kOp = "sparse_to_dense";
  Arguments(kOp, context).check("features", features, 2);
  check_real(kOp, "features", features.dtype());
  if (batch_size < 0) fail(kOp, "batch_size must not be negative, got {}", batch_size);
  const conv::Sites sites =
      checked_sites(kOp, context, coords, conv::Grid::checked(kOp, shape), batch_size);
  if (features.shape()[0] != sites.size()) {
    fail(kOp, "features must have a row for each of the {} in coords, got shape {}", sites.size(),
         features.shape());
  }
  Dims dense_shape = shape;
  dense_shape.insert(channels_first ? dense_shape.begin() : dense_shape.end(), features.shape()[1]);
  dense_shape.insert(dense_shape.begin(), batch_size);
  Tensor dense = Tensor::zeros(context, std::move(dense_shape), features.dtype());
  conv::write_to_dense(kOp, context, packed(context, features), sites, dense, channels_first);
  return dense;
}

Tensor sparse_to_dense_backward(const Context& context, const Tensor& grad_output,
                                const Tensor& coords, bool channels_first) {
  constexpr std::string_view kOp = "sparse_to_dense_backward";
  const Tensor dense = checked_dense(kOp, context, "grad_output", grad_output);
  const DenseLayout layout = DenseLayout::of(kOp, dense, channels_first);
  return gather_sites(kOp, context,
                      checked_sites(kOp, context, coords, layout.grid, layout.batches), layout,
                      dense);
}

SparseTensor dense_to_sparse(const Context& context, const Tensor& dense, bool channels_first) {
  constexpr std::string_view kOp = "dense_to_sparse";
  const Tensor source = checked_dense(kOp, context, "dense", dense);
  const DenseLayout layout = DenseLayout::of(kOp, source, channels_first);
  const int64_t cells = layout.channels == 0 ? 0 : layout.batches * layout.grid.volume;
  if (cells >= kMaxRows) {
    fail(kOp, "dense must have fewer than {} cells, got shape {}", kMaxRows, dense.shape());
  }
  auto places = Buffer<int32_t>::zeros(context, cells + 1);
  const TensorOperation operation(context.stream(), kOp, {&source}, {});
  visit_real(dense.dtype(), [&]<class T>() {
    for_range(context.stream(), {cells, kOp, kIndexGrain},
              MarkOccupied<T>{layout, source.data<T>()}, places.view());
  });
  exclusive_scan(context, places);
  conv::Sites sites;
  sites.keys = Buffer<uint64_t>(context, read_element(context, places.view(), cells));
  for_range(context.stream(), {cells, kOp}, ListOccupied{}, places.const_view(), sites.keys.view());
  return {gather_sites(kOp, context, sites, layout, source),
          conv::coords_of(kOp, context, sites, layout.grid, DType::kInt32)};
}

}  // namespace skerry
