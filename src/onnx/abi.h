// The few parts of ONNX Runtime's C interface that a custom op needs. That interface only ever
// grows at its end, so these serve every release from 1.16 on, and the build needs none of them.
// `make test-onnx-abi` holds each to the runtime's own header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace skerry::onnx {

inline constexpr uint32_t kApiVersion = 16;

// Handles, each to something of the runtime's.
struct Status;
struct SessionOptions;
struct Domain;
struct KernelInfo;
struct KernelContext;
struct Value;
struct TensorInfo;

/// A table of functions.
struct Api {
  /// One of them: its place in the table, and its type.
  template <int kPlace, class Signature>
  struct Entry {};

  template <int kPlace, class Result, class... Parameters, class... Arguments>
  Result call(Entry<kPlace, Result(Parameters...)> /*entry*/, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Parameters...)>(functions[kPlace])(arguments...);
  }

  void* functions[250];
};

struct ApiBase {
  const Api* (*get_api)(uint32_t version);
};

enum class ElementType : int {  // NOLINT(performance-enum-size): the interface has an int.
  kAny = 0,
  kFloat32 = 1,
  kUInt8 = 2,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kBFloat16 = 16,
};

inline constexpr int kInvalidArgument = 2;
inline constexpr int kRequired = 0;
inline constexpr int kVariadic = 2;

struct CustomOp {
  using Self = const CustomOp*;

  uint32_t version;
  void* older_create;
  const char* (*name)(Self);
  const char* (*provider)(Self);
  ElementType (*input_type)(Self, size_t);
  size_t (*input_count)(Self);
  ElementType (*output_type)(Self, size_t);
  size_t (*output_count)(Self);
  void* older_compute;
  void (*destroy)(void* kernel);
  int (*input_kind)(Self, size_t);
  int (*output_kind)(Self, size_t);
  int (*input_memory)(Self, size_t);
  int (*least_variadic_inputs)(Self);
  int (*variadic_inputs_are_alike)(Self);
  int (*least_variadic_outputs)(Self);
  int (*variadic_outputs_are_alike)(Self);
  Status* (*create)(Self, const Api*, const KernelInfo*, void** kernel);
  Status* (*compute)(void* kernel, KernelContext*);
  void* of_later_versions[8];
};

inline constexpr Api::Entry<0, Status*(int, const char*)> kCreateStatus;
inline constexpr Api::Entry<26, Status*(const char*, Domain**)> kCreateCustomOpDomain;
inline constexpr Api::Entry<27, Status*(Domain*, const CustomOp*)> kCustomOpDomainAdd;
inline constexpr Api::Entry<28, Status*(SessionOptions*, Domain*)> kAddCustomOpDomain;
inline constexpr Api::Entry<51, Status*(const Value*, void**)> kGetTensorMutableData;
inline constexpr Api::Entry<60, Status*(const TensorInfo*, ElementType*)> kGetTensorElementType;
inline constexpr Api::Entry<61, Status*(const TensorInfo*, size_t*)> kGetDimensionsCount;
inline constexpr Api::Entry<62, Status*(const TensorInfo*, int64_t*, size_t)> kGetDimensions;
inline constexpr Api::Entry<65, Status*(const Value*, TensorInfo**)> kGetTensorTypeAndShape;
inline constexpr Api::Entry<88, Status*(const KernelContext*, size_t*)> kGetInputCount;
inline constexpr Api::Entry<89, Status*(const KernelContext*, size_t*)> kGetOutputCount;
inline constexpr Api::Entry<90, Status*(const KernelContext*, size_t, const Value**)> kGetInput;
inline constexpr Api::Entry<91, Status*(KernelContext*, size_t, const int64_t*, size_t, Value**)>
    kGetOutput;
inline constexpr Api::Entry<99, void(TensorInfo*)> kReleaseTensorInfo;
inline constexpr Api::Entry<249, Status*(const KernelInfo*, size_t, int*, const Value**)>
    kGetConstantInput;

}  // namespace skerry::onnx
