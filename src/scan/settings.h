// What a network must be for it to read scans.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "skerry/network.h"

namespace skerry::scan {

// Where an input channel comes from, if not from a column of the points.
inline constexpr int32_t kOne = -4;
inline constexpr int32_t kPlaceAlongX = -3;

/// One of those two, or the place along y or z, if the field is not the scan's own.
std::optional<int32_t> made_field(const std::string& name);

/// Throws, with `op` first, unless the settings are whole and fit the network. Fills in the output.
ScanSettings checked(std::string_view op, const Network& network, ScanSettings settings);

/// Throws if the network has none.
const ScanSettings& settings_of(std::string_view op, const Network& network);

}  // namespace skerry::scan
