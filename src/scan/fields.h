// The input channels that are made of a point's place, and are no field of its scan.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace skerry::scan {

inline constexpr auto kMadeFields =
    std::to_array<std::string_view>({"one", "dx", "dy", "dz", "x-mean", "y-mean", "z-mean",
                                     "x-centre", "y-centre", "z-centre", "|xyz|", "|xyz-centre|"});

// Places in that list. Those for y and z follow each one for x.
inline constexpr int kOne = 0;
inline constexpr int kInCell = 1;
inline constexpr int kFromMean = 4;
inline constexpr int kFromCentre = 7;
inline constexpr int kDistance = 10;
inline constexpr int kDistanceFromCentre = 11;
inline constexpr int kMadeFieldCount = kMadeFields.size();

inline std::optional<int32_t> made_field(std::string_view name) {
  const auto* found = std::ranges::find(kMadeFields, name);
  if (found == kMadeFields.end()) return {};
  return static_cast<int32_t>(found - kMadeFields.begin());
}

}  // namespace skerry::scan
