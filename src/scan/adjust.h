// What a model's own pipeline does to a scan before its voxels are found, and to their rows after.
#pragma once

#include <array>

#include "scan/table.h"

namespace skerry::scan {

/// With `clip` and `centre`, on a copy.
Table moved_points(const Context& context, const ScanSettings& scan, Table table);

/// Applies `scales` in place.
void scale_fields(const Context& context, const ScanSettings& scan, const Tensor& features);

/// Applies `from_corner` and `centre_rows` in place, to the packed input of one run. Returns by how
/// much each axis of the coordinates was lowered.
Dims anchor_rows(const Context& context, const ScanSettings& scan, const Tensor& features,
                 const Tensor& coords);

}  // namespace skerry::scan
