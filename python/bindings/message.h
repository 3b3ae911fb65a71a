// A scan as Python gives it: an array, or a message with the attributes of ROS's PointCloud2.
#pragma once

#include <memory>
#include <string_view>
#include <variant>

#include "bindings/call.h"
#include "skerry/point_message.h"

namespace skerry::python {

class ScanLike : public nb::object {
  NB_OBJECT_DEFAULT(ScanLike, object, "skerry._typing.ScanLike", is_any_object)
};

/// Made and destroyed with the GIL. In between, a message's bytes cannot be moved or freed.
class GivenScan {
 public:
  /// A message is taken to `device`.
  GivenScan(std::string_view op, nb::handle object, Device& device);

  /// Calls `op(context, points)` without the GIL.
  template <class Op>
  auto run(Op op) const {
    const Context context = current_context(*device_);
    const ReleaseGil release;
    return std::visit([&](const auto& points) { return op(context, points); }, points_);
  }

 private:
  struct ReleaseBuffer {
    void operator()(Py_buffer* buffer) const;
  };

  std::unique_ptr<Py_buffer, ReleaseBuffer> buffer_;
  std::variant<Tensor, PointMessage> points_;
  Device* device_;
};

}  // namespace skerry::python
