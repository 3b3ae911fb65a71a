#include "bindings/message.h"

#include "base/check.h"

namespace skerry::python {
namespace {

nb::object part_of(std::string_view op, nb::handle object, const char* name) {
  if (!nb::hasattr(object, name)) {
    fail<TypeError>(
        op, "points must be an array or have the attributes of PointCloud2, and {} has no '{}'",
        nb::inst_name(object).c_str(), name);
  }
  return object.attr(name);
}

int64_t integer_of(std::string_view op, nb::handle object, const char* name) {
  const Dims values = Call(op).integers(name, part_of(op, object, name));
  if (values.size() != 1) fail<TypeError>(op, "{} must be one integer, got {}", name, values);
  return values[0];
}

std::optional<int64_t> optional_integer_of(std::string_view op, nb::handle object,
                                           const char* name) {
  if (part_of(op, object, name).is_none()) return {};
  return integer_of(op, object, name);
}

std::vector<PointField> fields_of(std::string_view op, nb::handle message) {
  std::vector<PointField> fields;
  for (const nb::handle field : part_of(op, message, "fields")) {
    // A type that nobody knows is an error only in a field that the network reads.
    const int64_t type = integer_of(op, field, "datatype");
    fields.push_back({nb::str(part_of(op, field, "name")).c_str(), integer_of(op, field, "offset"),
                      static_cast<FieldType>(type >= 0 && type <= UINT8_MAX ? type : 0)});
  }
  return fields;
}

}  // namespace

void GivenScan::ReleaseBuffer::operator()(Py_buffer* buffer) const {
  PyBuffer_Release(buffer);
  delete buffer;
}

GivenScan::GivenScan(std::string_view op, nb::handle object, Device& device) : device_(&device) {
  if (!nb::hasattr(object, "point_step")) {
    device_ = &points_.emplace<Tensor>(Call(op).array("points", object)).device();
    return;
  }
  const nb::object data = part_of(op, object, "data");
  buffer_.reset(new Py_buffer{});
  if (PyObject_GetBuffer(data.ptr(), buffer_.get(), PyBUF_SIMPLE) != 0) {
    PyErr_Clear();
    fail<TypeError>(op, "a message's data must be bytes that lie together, got {}",
                    nb::inst_name(data).c_str());
  }
  points_ = PointMessage{
      .data = {static_cast<const std::byte*>(buffer_->buf), static_cast<size_t>(buffer_->len)},
      .fields = fields_of(op, object),
      .point_step = integer_of(op, object, "point_step"),
      .width = optional_integer_of(op, object, "width"),
      .height = integer_of(op, object, "height"),
      .row_step = optional_integer_of(op, object, "row_step"),
      .is_big_endian = static_cast<bool>(nb::bool_(part_of(op, object, "is_bigendian")))};
}

}  // namespace skerry::python
