// A sensor's points as they lie in a message, such as ROS's PointCloud2.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace skerry {

/// The numbers are those of ROS's `PointField`.
enum class FieldType : uint8_t {
  kInt8 = 1,
  kUInt8,
  kInt16,
  kUInt16,
  kInt32,
  kUInt32,
  kFloat32,
  kFloat64,
  kInt64,
  kUInt64,
};

struct PointField {
  std::string name;
  int64_t offset;  ///< In bytes, from the start of a point.
  FieldType type;
};

/// A view of `height` rows of `width` points in the CPU's memory. Nothing needs to be aligned. A
/// network finds its fields by name, in any case, and ignores the others.
struct PointMessage {
  std::span<const std::byte> data;
  std::vector<PointField> fields;
  int64_t point_step;                 ///< The bytes from a point to the next.
  std::optional<int64_t> width = {};  ///< By default `data` is shared out among the rows.
  int64_t height = 1;
  std::optional<int64_t> row_step = {};  ///< By default rows have no padding.
  bool is_big_endian = false;
};

}  // namespace skerry
