// Arithmetic on shapes and strides.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "skerry/base/dims.h"

namespace skerry {

/// The number of elements. Throws unless the shape is valid and its bytes can be counted.
int64_t checked_size(std::string_view op, const Dims& shape, int64_t element_bytes);

Dims row_major_strides(const Dims& shape);

/// The lowest and the highest offset of any element, in elements.
struct Reach {
  int64_t lowest = 0;
  int64_t highest = 0;
};

/// For a layout with elements. Throws if the bytes between the two cannot be counted.
Reach checked_reach(std::string_view op, const Dims& shape, const Dims& strides,
                    int64_t element_bytes);

/// False only if every element has an address of its own.
bool may_overlap_itself(const Dims& shape, const Dims& strides);

/// `axis` as a number from 0. Throws `IndexError` unless it is in [-ndim, ndim).
int checked_axis(std::string_view op, int64_t axis, int ndim);

/// Widens `shape` to its broadcast with `other`. False, and nothing changed, if they do not match.
bool broadcast_into(Dims& shape, const Dims& other);

bool broadcasts_to(const Dims& shape, const Dims& target);

/// `shape` with its -1, if any, replaced. Throws unless it then has as many elements as `from`.
Dims resolved_shape(std::string_view op, const Dims& from, Dims shape);

/// The strides with which `target` views the same elements in row-major order, if there are any.
std::optional<Dims> reshaped_strides(const Dims& shape, const Dims& strides, const Dims& target);

}  // namespace skerry
