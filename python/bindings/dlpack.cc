#include "bindings/dlpack.h"

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/check.h"
#include "bindings/current.h"
#include "bindings/pytorch.h"
#include "tensor/operands.h"

namespace skerry::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr int kHost = 1;
constexpr int kCuda = 2;
constexpr int kPinnedHost = 3;
constexpr int kCudaManaged = 13;

constexpr int64_t kNoSynchronisation = -1;
constexpr int64_t kLegacyStream = 1;

constexpr uint64_t kReadOnlyFlag = 1;
constexpr uint64_t kCopiedFlag = 2;

// The two layouts that a capsule may hold. Debian 12's dlpack.h predates the second.

struct Unversioned {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";

  nb::dlpack::dltensor tensor;
  void* context = nullptr;
  void (*deleter)(Unversioned*) = nullptr;
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";

  uint32_t major = 1;
  uint32_t minor = 0;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  uint64_t flags = 0;
  nb::dlpack::dltensor tensor;
};

constexpr auto kCodes =
    std::to_array<std::pair<DType, Code>>({{DType::kBool, Code::Bool},
                                           {DType::kUInt8, Code::UInt},
                                           {DType::kInt8, Code::Int},
                                           {DType::kInt16, Code::Int},
                                           {DType::kInt32, Code::Int},
                                           {DType::kInt64, Code::Int},
                                           {DType::kFloat16, Code::Float},
                                           {DType::kBFloat16, Code::Bfloat},
                                           {DType::kFloat32, Code::Float},
                                           {DType::kFloat64, Code::Float},
                                           {DType::kComplex64, Code::Complex},
                                           {DType::kComplex128, Code::Complex}});

Device& device_of(std::string_view op, std::string_view name, DlpackDevice device) {
  if (device.first == kHost || device.first == kPinnedHost) return cpu();
  if (device.first == kCuda || device.first == kCudaManaged)
    return find_platform("cuda").device(device.second);
  fail(op, "{} must be on a cpu or cuda device, got DLPack device type {}", name, device.first);
}

/// Consumes the capsule.
template <class Managed>
Tensor take(std::string_view op, std::string_view name, nb::handle object, nb::handle capsule,
            const Stream& stream) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kName));
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  ExternalMemory memory{.stream = stream};
  memory.owner = std::shared_ptr<Managed>(managed, [](Managed* done) {
    if (done->deleter == nullptr || !nb::is_alive()) return;
    or_sleep_through_exit([&] { done->deleter(done); });
  });
  if constexpr (std::is_same_v<Managed, Versioned>) {
    if (managed->major != 1) fail<TypeError>(op, "{} uses DLPack {}, not 1", name, managed->major);
    memory.read_only = (managed->flags & kReadOnlyFlag) != 0;
  }
  const nb::dlpack::dltensor& given = managed->tensor;
  const auto known =
      std::ranges::find(kCodes, given.dtype, [](auto entry) { return dlpack_dtype(entry.first); });
  if (known == kCodes.end()) {
    fail<TypeError>(op, "{} has dtype {}, which Skerry lacks", name,
                    nb::str(nb::getattr(object, "dtype", nb::str("?"))).c_str());
  }
  memory.dtype = known->first;
  memory.data =
      static_cast<const char*>(given.data) + (given.data != nullptr ? given.byte_offset : 0);
  memory.shape.assign(given.shape, given.shape + given.ndim);
  if (given.strides != nullptr) memory.strides.assign(given.strides, given.strides + given.ndim);
  return Tensor::wrap(std::move(memory));
}

nb::object request_capsule(nb::handle object, const Stream& stream) {
  nb::object handle = nb::none();
  if (stream.device() != cpu()) handle = nb::int_(reinterpret_cast<intptr_t>(stream.native()));
  const nb::object method = object.attr("__dlpack__");
  try {
    return method(nb::arg("stream") = handle, nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return method(nb::arg("stream") = handle);  // A producer from before DLPack 1.
}

/// PyTorch exports only the tensors of its current GPU.
nb::object request_on_its_device(nb::handle object, const Stream& stream) {
  if (stream.device() == cpu() || !is_pytorchs(object)) return request_capsule(object, stream);
  const nb::object request = nb::module_::import_("skerry._devices").attr("call_on_device_of");
  return request(object, nb::cpp_function([&] { return request_capsule(object, stream); }));
}

OrderedCapsule capsule_of(std::string_view op, std::string_view name, nb::handle object) {
  if (std::optional<OrderedCapsule> direct = direct_capsule(object)) return std::move(*direct);
  if (is_negated(object)) return capsule_of(op, name, object.attr("resolve_neg")());
  const nb::tuple place(object.attr("__dlpack_device__")());
  // Through int(), because some producers give the type as an enumeration.
  Device& device =
      device_of(op, name, {nb::cast<int>(nb::int_(place[0])), nb::cast<int>(nb::int_(place[1]))});
  const Stream stream = current_context(device).stream();
  return {request_on_its_device(object, stream), stream};
}

template <class Managed>
nb::object make_capsule(const Tensor& tensor, Managed header) {
  struct Export {
    Managed managed;
    Tensor tensor;
    Dims shape;
    Dims strides;
  };
  auto* own = new Export{header, tensor, tensor.shape(), tensor.strides()};
  const DlpackDevice device = dlpack_device(tensor.device());
  own->managed.tensor = {const_cast<void*>(tensor.raw_data()),
                         {device.first, device.second},
                         tensor.ndim(),
                         dlpack_dtype(tensor.dtype()),
                         own->shape.data(),
                         own->strides.data(),
                         0};
  own->managed.context = own;
  own->managed.deleter = [](Managed* managed) { delete static_cast<Export*>(managed->context); };
  PyObject* capsule = PyCapsule_New(&own->managed, Managed::kName, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Managed::kName) == 0) return;  // A consumer has renamed it.
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kName));
    managed->deleter(managed);
  });
  if (capsule == nullptr) {
    delete own;
    throw nb::python_error();
  }
  return nb::steal(capsule);
}

/// Nothing if the consumer wants no ordering.
std::optional<Stream> consumer_stream(Device& device, std::optional<int64_t> stream) {
  if (stream == kNoSynchronisation) return std::nullopt;
  if (device == cpu()) {
    if (stream) fail("Tensor.__dlpack__", "stream must be None on the cpu, got {}", *stream);
    return cpu().default_stream();
  }
  const int64_t handle = stream.value_or(kLegacyStream);
  if (handle < kLegacyStream)
    fail("Tensor.__dlpack__", "stream must be -1 or positive, got {}", handle);
  return Stream::adopt(device, reinterpret_cast<void*>(handle));  // 1 and 2 are CUDA's own handles.
}

}  // namespace

DlpackDevice dlpack_device(const Device& device) {
  return {device == cpu() ? kHost : kCuda, device.ordinal()};
}

nb::dlpack::dtype dlpack_dtype(DType dtype) {
  const Code code = std::ranges::find(kCodes, dtype, &std::pair<DType, Code>::first)->second;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * itemsize(dtype)), 1};
}

Tensor import_dlpack(std::string_view op, std::string_view name, nb::handle object) {
  const auto [capsule, stream] = capsule_of(op, name, object);
  if (PyCapsule_IsValid(capsule.ptr(), Versioned::kName) != 0)
    return take<Versioned>(op, name, object, capsule, stream);
  if (PyCapsule_IsValid(capsule.ptr(), Unversioned::kName) != 0)
    return take<Unversioned>(op, name, object, capsule, stream);
  fail<TypeError>(op, "the __dlpack__ of {} gave no fresh DLPack capsule", name);
}

void hand_over(const Tensor& tensor, const Stream& consumer) {
  const Stream current = current_context(tensor.device()).stream();
  const ReleaseGil release;
  for (const Stream& producer : {tensor.stream(), current}) {
    if (consumer.is_inline()) {
      producer.synchronize();  // Which also raises if the work failed.
    } else {
      consumer.wait(producer);
    }
  }
}

nb::object export_dlpack(const Tensor& tensor, std::optional<int64_t> stream,
                         std::optional<DlpackVersion> max_version,
                         std::optional<DlpackDevice> dl_device, std::optional<bool> copy) {
  const bool moves = dl_device && *dl_device != dlpack_device(tensor.device());
  if (moves && (*dl_device != dlpack_device(cpu()) || copy == false)) {
    throw nb::buffer_error(
        fmt::format("Tensor.__dlpack__: the tensor is on {}, and can go to DLPack device {} "
                    "only if that is the cpu and a copy is allowed",
                    tensor.device().name(), *dl_device)
            .c_str());
  }
  const std::optional<Stream> consumer = consumer_stream(moves ? cpu() : tensor.device(), stream);
  const bool is_versioned = max_version && max_version->first >= 1;
  // Before DLPack 1 there is no flag for it, so the consumer might write.
  const bool must_be_guarded = tensor.read_only() && !is_versioned;
  if (must_be_guarded && copy == false)
    throw nb::buffer_error("Tensor.__dlpack__: a read-only view needs max_version >= (1, 0)");
  const bool copies = moves || copy == true || must_be_guarded;
  Tensor exported = tensor;
  if (copies) {
    hand_over(tensor, tensor.stream());
    const ReleaseGil release;
    exported = moves ? tensor.to(cpu()) : clone(tensor.stream(), tensor);
  }
  if (consumer) hand_over(exported, *consumer);
  if (!is_versioned) return make_capsule(exported, Unversioned{});
  Versioned header;
  header.flags = (exported.read_only() ? kReadOnlyFlag : 0) | (copies ? kCopiedFlag : 0);
  return make_capsule(exported, header);
}

}  // namespace skerry::python
