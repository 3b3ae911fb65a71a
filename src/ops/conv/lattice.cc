#include "ops/conv/lattice.h"

#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/math.h"
#include "base/visit_dtype.h"
#include "skerry/runtime/for_range.h"
#include "tensor/operands.h"

namespace skerry::conv {
namespace {

constexpr uint64_t kSignBit = uint64_t{1} << 63;

/// Flipping the sign bit makes the order of signed numbers that of unsigned ones.
struct Extremes {
  uint64_t lowest[kMaxColumns];
  uint64_t not_highest[kMaxColumns];
};

template <class Index>
struct FindExtremes {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const Index* coords, Extremes* found) const {
    const int64_t end = (i + 1) * run < count ? (i + 1) * run : count;
    for (int column = 0; column < columns; ++column) {
      Index low = coords[i * run * columns + column];
      Index high = low;
      for (int64_t row = i * run; row < end; ++row) {
        const Index value = coords[row * columns + column];
        low = value < low ? value : low;
        high = value > high ? value : high;
      }
      lower_to(&found->lowest[column], static_cast<uint64_t>(low) ^ kSignBit);
      lower_to(&found->not_highest[column], ~(static_cast<uint64_t>(high) ^ kSignBit));
    }
  }

  int columns;
  int64_t count;
  int64_t run;
};

template <class Index>
struct MakeKey {
  SKERRY_HOST_DEVICE void operator()(int64_t row, const Index* coords, uint64_t* keys) const {
    const Index* site = coords + row * lattice.columns;
    keys[row] = lattice.key_of([&](int column) { return site[column] * scale[column]; });
  }

  Lattice lattice;
  PerColumn scale;
};

template <class Index>
struct WriteSite {
  SKERRY_HOST_DEVICE void operator()(int64_t row, const uint64_t* keys, Index* coords) const {
    uint64_t key = keys[row];
    for (int column = lattice.columns; column-- > 0; key /= lattice.size[column]) {
      coords[row * lattice.columns + column] =
          keys[row] == kNone ? -1
                             : static_cast<Index>(key % lattice.size[column] + lattice.low[column]);
    }
  }

  Lattice lattice;
};

struct WriteValues {
  static constexpr int64_t kMost = 256;

  SKERRY_HOST_DEVICE void operator()(int64_t i, int64_t* to) const { to[i] = values[i]; }

  int64_t values[kMost];
};

Buffer<uint64_t> keys_on(const Context& context, const Lattice& lattice, const Tensor& coords,
                         const PerColumn& scale) {
  Buffer<uint64_t> keys(context, coords.shape()[0]);
  visit_dtype<int32_t, int64_t>(coords.dtype(), [&]<class Index>() {
    for_range(context.stream(), {keys.size(), "make keys", kIndexGrain},
              MakeKey<Index>{lattice, scale}, coords.view<const Index>(), keys.view());
  });
  return keys;
}

PerColumn ones(int columns) { return PerColumn::checked("", "", {1}, columns, 1); }

}  // namespace

PerColumn PerColumn::checked(std::string_view op, std::string_view name, const Dims& values,
                             int columns, int64_t least, int64_t batch) {
  if (values.size() != 1 && std::ssize(values) != columns - 1)
    fail(op, "{} must be one number or {}, one for each axis, got {}", name, columns - 1, values);
  PerColumn result{{batch}};
  for (int column = 1; column < columns; ++column) {
    result.at[column] = values[values.size() == 1 ? 0 : column - 1];
    if (result[column] < least || result[column] > kMaxRows)
      fail(op, "{} must be from {} to {}, got {}", name, least, kMaxRows, values);
  }
  return result;
}

Box Box::around(const Context& context, const Tensor& coords) {
  Box box{static_cast<int>(coords.shape()[1])};
  const int64_t count = coords.shape()[0];
  if (count == 0) return box;
  auto found = new_verdict<Extremes>(context);
  visit_dtype<int32_t, int64_t>(coords.dtype(), [&]<class Index>() {
    const int64_t run = context.device() == cpu() ? 1024 : 8;
    for_range(context.stream(), {ceil_div(count, run), "find bounds", 16},
              FindExtremes<Index>{box.columns, count, run}, coords.view<const Index>(),
              found.view());
  });
  const Extremes extremes = read_element(context, found.view());
  for (int column = 0; column < box.columns; ++column) {
    box.low[column] = static_cast<int64_t>(extremes.lowest[column] ^ kSignBit);
    box.high[column] = static_cast<int64_t>(~extremes.not_highest[column] ^ kSignBit);
  }
  return box;
}

Box Box::scaled(const PerColumn& scale) const {
  Box box = *this;
  for (int column = 0; column < columns; ++column) {
    box.low[column] *= scale[column];
    box.high[column] *= scale[column];
  }
  return box;
}

Box Box::spread(std::string_view op, const std::vector<Dims>& offsets) const {
  if (std::ssize(offsets) > kMaxKernelVolume)
    fail(op, "there may be at most {} offsets, got {}", kMaxKernelVolume, offsets.size());
  Box box = *this;
  for (const Dims& offset : offsets) {
    if (std::ssize(offset) != columns - 1)
      fail(op, "each offset must have {} entries, one for each axis, got {}", columns - 1, offset);
    const PerColumn step = PerColumn::checked(op, "an offset", offset, columns, -kMaxRows, 0);
    for (int column = 0; column < columns; ++column) {
      box.low[column] = std::min(box.low[column], low[column] + step[column]);
      box.high[column] = std::max(box.high[column], high[column] + step[column]);
    }
  }
  return box;
}

Box Box::joined(const Box& other) const {
  Box box = *this;
  for (int column = 0; column < columns; ++column) {
    box.low[column] = std::min(low[column], other.low[column]);
    box.high[column] = std::max(high[column], other.high[column]);
  }
  return box;
}

Lattice Lattice::of(std::string_view op, const Box& box) {
  constexpr __int128_t kLimit = int64_t{1} << 62;
  Lattice lattice{box.columns, {}, {}, 1};
  for (int column = 0; column < box.columns; ++column) {
    const __int128_t size = box.high[column] - box.low[column] + 1;
    if (box.low[column] <= -kLimit || box.high[column] >= kLimit ||
        size * lattice.volume >= kLimit) {
      fail(op, "the sites must fit a box of under 2^62 cells, but column {} spans {:.0f} to {:.0f}",
           column, static_cast<long double>(box.low[column]),
           static_cast<long double>(box.high[column]));
    }
    lattice.low[column] = static_cast<uint64_t>(box.low[column]);
    lattice.size[column] = static_cast<uint64_t>(size);
    lattice.volume *= static_cast<int64_t>(size);
  }
  return lattice;
}

int64_t Lattice::distance(const Dims& offset) const {
  int64_t total = 0;
  for (int column = 1; column < columns; ++column)
    total = total * static_cast<int64_t>(size[column]) + offset[column - 1];
  return total;
}

Tensor free_coords(std::string_view op, const Context& context, std::string_view name,
                   const Tensor& coords) {
  Arguments(op, context).check(name, coords, 2);
  check_dtype<int32_t, int64_t>(op, name, coords.dtype());
  if (coords.shape()[1] < 1 || coords.shape()[1] > kMaxColumns || coords.shape()[0] >= kMaxRows) {
    fail(op, "{} must have 1 to {} columns and fewer than {} rows, got shape {}", name, kMaxColumns,
         kMaxRows, coords.shape());
  }
  return packed(context, coords);
}

Sites sort_on(const Context& context, const Lattice& lattice, const Tensor& coords,
              const PerColumn& scale) {
  return sort_keys(context, keys_on(context, lattice, coords, scale), lattice.volume);
}

Sites sort_on(const Context& context, const Lattice& lattice, const Tensor& coords) {
  return sort_on(context, lattice, coords, ones(lattice.columns));
}

Sites padded_on(const Context& context, const Lattice& lattice, const Tensor& coords,
                const PerColumn& scale) {
  return {
      keys_on(context, lattice, coords, scale), {}, static_cast<int64_t>(lattice.size[0]), true};
}

Sites padded_on(const Context& context, const Lattice& lattice, const Tensor& coords) {
  return padded_on(context, lattice, coords, ones(lattice.columns));
}

Tensor upload_in_launches(const Context& context, const Dims& values) {
  Tensor result = Tensor::empty(context, {std::ssize(values)}, DType::kInt64);
  for (int64_t first = 0; first < result.size(); first += WriteValues::kMost) {
    const int64_t count = std::min(WriteValues::kMost, result.size() - first);
    WriteValues body{};
    std::copy_n(values.begin() + first, count, body.values);
    for_range(context.stream(), {count, "upload"}, body,
              result.view<int64_t>().subview(first, count));
  }
  return result;
}

Tensor coords_on(const Context& context, const Lattice& lattice, const Sites& sites, DType dtype) {
  Tensor coords = Tensor::empty(context, {sites.size(), lattice.columns}, dtype);
  visit_dtype<int32_t, int64_t>(dtype, [&]<class Index>() {
    for_range(context.stream(), {sites.size(), "write sites", kIndexGrain},
              WriteSite<Index>{lattice}, sites.keys.view(), coords.view<Index>());
  });
  return coords;
}

}  // namespace skerry::conv
