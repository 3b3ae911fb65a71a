// A scan's points as a matrix with named columns, from an array or from a message.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "skerry/network.h"

namespace skerry::scan {

struct Table {
  Tensor points;                     ///< float32 or float64 with dense rows; x, y, z come first.
  std::vector<std::string> columns;  ///< The `used_columns()` are among them.
};

/// Both check the points against the settings. The context's stream is inline on the CPU.
Table table_of(std::string_view op, const Context& context, const ScanSettings& scan,
               const Tensor& points);
Table table_of(std::string_view op, const Context& context, const ScanSettings& scan,
               const PointMessage& message);

/// An upper bound, for points that have not been checked.
int64_t most_points(const Tensor& points);
int64_t most_points(const PointMessage& message);

}  // namespace skerry::scan
