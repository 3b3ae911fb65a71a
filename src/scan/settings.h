// What a network must be for it to read scans.
#pragma once

#include <array>
#include <string_view>

#include "skerry/network.h"

namespace skerry::scan {

/// The names of `ScanRows`, in its order.
inline constexpr auto kScanRows =
    std::to_array<std::string_view>({"voxels", "points", "padded_points"});
inline constexpr auto kScanCentres = std::to_array<std::string_view>({"none", "middle", "floor"});

/// Throws, with `op` first, unless the settings are whole and fit the network. Fills in the output.
ScanSettings checked(std::string_view op, const Network& network, ScanSettings settings);

/// Throws if the network has none.
const ScanSettings& settings_of(std::string_view op, const Network& network);

}  // namespace skerry::scan
