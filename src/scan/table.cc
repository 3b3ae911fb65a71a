#include "scan/table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>

#include "base/check.h"
#include "base/visit_dtype.h"
#include "skerry/conv/rulebook.h"
#include "skerry/runtime/parallel.h"
#include "tensor/operands.h"

namespace skerry::scan {
namespace {

/// Calls `visit(T{})` with the type that a field has. False if there is no such type.
template <class Visit>
bool visit_field_type(FieldType type, Visit visit) {
  const auto as = [&](auto zero) {
    visit(zero);
    return true;
  };
  switch (type) {
    case FieldType::kInt8:
      return as(int8_t{});
    case FieldType::kUInt8:
      return as(uint8_t{});
    case FieldType::kInt16:
      return as(int16_t{});
    case FieldType::kUInt16:
      return as(uint16_t{});
    case FieldType::kInt32:
      return as(int32_t{});
    case FieldType::kUInt32:
      return as(uint32_t{});
    case FieldType::kFloat32:
      return as(float{});
    case FieldType::kFloat64:
      return as(double{});
    case FieldType::kInt64:
      return as(int64_t{});
    case FieldType::kUInt64:
      return as(uint64_t{});
  }
  return false;
}

bool fits_float32(const PointField* field) {
  return field->type <= FieldType::kUInt16 || field->type == FieldType::kFloat32;
}

bool same_but_for_case(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return std::ranges::equal(a, b, {}, lower, lower);
}

/// Null if there is none. A name in the same case outranks the others.
const PointField* field_named(std::string_view op, const PointMessage& message,
                              const std::string& name) {
  const bool has_exact = std::ranges::count(message.fields, name, &PointField::name) > 0;
  const PointField* found = nullptr;
  for (const PointField& field : message.fields) {
    if (has_exact ? field.name != name : !same_but_for_case(field.name, name)) continue;
    if (found != nullptr) fail(op, "the message has two fields named '{}'", name);
    found = &field;
  }
  return found;
}

std::vector<const PointField*> checked_fields(std::string_view op, const PointMessage& message,
                                              const std::vector<std::string>& columns) {
  std::vector<const PointField*> fields;
  for (const std::string& name : columns) {
    const PointField* field = fields.emplace_back(field_named(op, message, name));
    if (field == nullptr) {
      std::vector<std::string_view> given;
      given.reserve(message.fields.size());
      for (const PointField& other : message.fields) given.emplace_back(other.name);
      fail(op, "the message has no field '{}': the network reads {}, and the message has {}", name,
           fmt::join(columns, ", "), fmt::join(given, ", "));
    }
    int64_t bytes = 0;
    if (!visit_field_type(field->type, [&](auto zero) { bytes = sizeof(zero); }))
      fail(op, "the field '{}' has an unknown type, {}", name, static_cast<int>(field->type));
    if (field->offset < 0 || field->offset > message.point_step - bytes) {
      fail(op, "the field '{}' has {} bytes at offset {}, outside a point_step of {}", name, bytes,
           field->offset, message.point_step);
    }
  }
  return fields;
}

/// Where a message's points lie. All are within its data.
struct Raster {
  int64_t width;
  int64_t count;
  int64_t row_step;
};

Raster checked_raster(std::string_view op, const PointMessage& message) {
  const int64_t bytes = std::ssize(message.data);
  const int64_t step = message.point_step;
  const int64_t height = message.height;
  if (step < 1) fail(op, "point_step must be at least 1, got {}", step);
  if (height < 0 || message.width.value_or(0) < 0)
    fail(op, "height and width must not be negative, got {} and {}", height,
         message.width.value_or(0));
  const int64_t width = message.width.value_or(height > 0 ? bytes / height / step : 0);
  if (!message.width && width * step * height != bytes) {
    fail(op, "the message's {} bytes are not {} whole rows of points of {} bytes: give its width",
         bytes, height, step);
  }
  if (__int128_t{width} * height >= kMaxRows)
    fail(op, "a message must have fewer than {} points, got {} x {}", kMaxRows, height, width);
  if (width * height == 0) return {};
  const __int128_t row_bytes = __int128_t{width} * step;
  // Drivers leave it at zero where there is no second row.
  const __int128_t row_step = height > 1 && message.row_step ? *message.row_step : row_bytes;
  if (row_step < row_bytes)
    fail(op, "row_step must hold {} points of {} bytes, got {}", width, step, row_step);
  if (const __int128_t needed = row_step * (height - 1) + row_bytes; needed > bytes) {
    fail(op, "the message is cut short: {} x {} points take {} bytes, and its data has {}", height,
         width, needed, bytes);
  }
  return {width, width * height, static_cast<int64_t>(row_step)};
}

template <class Stored, class Real>
void unpack_field(const std::byte* from, int64_t step, bool swaps, int64_t count, Real* to,
                  int64_t columns) {
  for (int64_t i = 0; i < count; ++i) {
    std::array<std::byte, sizeof(Stored)> bytes;
    std::memcpy(bytes.data(), from + i * step, bytes.size());
    if (swaps) std::ranges::reverse(bytes);
    to[i * columns] = static_cast<Real>(std::bit_cast<Stored>(bytes));
  }
}

template <class Real>
void unpack(const PointMessage& message, const Raster& raster,
            const std::vector<const PointField*>& fields, Real* table) {
  // A run of points stays in the first cache while each of its fields is read.
  constexpr int64_t kRun = 256;
  const bool swaps = message.is_big_endian != (std::endian::native == std::endian::big);
  const int64_t columns = std::ssize(fields);
  parallel_for(raster.count, 32 * kRun, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t place = begin % raster.width;
      const int64_t count = std::min({kRun, end - begin, raster.width - place});
      const std::byte* first =
          message.data.data() + begin / raster.width * raster.row_step + place * message.point_step;
      for (int64_t c = 0; c < columns; ++c) {
        visit_field_type(fields[c]->type, [&]<class Stored>(Stored /*zero*/) {
          unpack_field<Stored>(first + fields[c]->offset, message.point_step, swaps, count,
                               table + begin * columns + c, columns);
        });
      }
      begin += count;
    }
  });
}

}  // namespace

Table table_of(std::string_view op, const Context& context, const ScanSettings& scan,
               const Tensor& points) {
  std::vector<std::string> columns = scan.columns();
  Arguments(op, context).check("points", points, 2);
  check_dtype<float, double>(op, "points", points.dtype());
  if (points.shape()[1] != std::ssize(columns)) {
    fail(op, "points must have the columns {}, got {} columns in shape {}",
         fmt::join(columns, ", "), points.shape()[1], points.shape());
  }
  if (points.shape()[0] >= kMaxRows)
    fail(op, "points must have fewer than {} rows, got {}", kMaxRows, points.shape()[0]);
  return {with_dense_rows(context, points), std::move(columns)};
}

Table table_of(std::string_view op, const Context& context, const ScanSettings& scan,
               const PointMessage& message) {
  std::vector<std::string> columns = scan.used_columns();
  const Raster raster = checked_raster(op, message);
  const std::vector<const PointField*> fields = checked_fields(op, message, columns);
  const bool is_narrow = std::all_of(fields.begin(), fields.begin() + 3, fits_float32);
  const Tensor table = Tensor::empty(context.device() == cpu() ? context : Context(),
                                     {raster.count, std::ssize(fields)},
                                     is_narrow ? DType::kFloat32 : DType::kFloat64);
  visit_dtype<float, double>(table.dtype(), [&]<class Real>() {
    unpack(message, raster, fields, table.mutable_data<Real>());
  });
  return {table.to(context), std::move(columns)};
}

int64_t most_points(const Tensor& points) { return points.ndim() > 0 ? points.shape()[0] : 0; }

int64_t most_points(const PointMessage& message) {
  return std::ssize(message.data) / std::max<int64_t>(message.point_step, 1);
}

}  // namespace skerry::scan
