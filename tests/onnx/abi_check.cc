// Compiles only if src/onnx/abi.h agrees with ONNX Runtime's own header.
#include <onnxruntime_c_api.h>

#include <cstddef>
#include <type_traits>

#include "onnx/abi.h"

namespace skerry::onnx {
namespace {

/// The runtime's type for one of ours.
template <class Ours>
struct Theirs : std::type_identity<Ours> {};

template <class Ours>
using TheirsFor = typename Theirs<Ours>::type;

template <class Ours>
struct Theirs<Ours*> : std::type_identity<TheirsFor<Ours>*> {};

template <class Ours>
struct Theirs<const Ours> : std::type_identity<const TheirsFor<Ours>> {};

#define SKERRY_STANDS_FOR(Ours, Real) \
  template <>                         \
  struct Theirs<Ours> : std::type_identity<Real> {}

SKERRY_STANDS_FOR(Api, OrtApi);
SKERRY_STANDS_FOR(CustomOp, OrtCustomOp);
SKERRY_STANDS_FOR(Domain, OrtCustomOpDomain);
SKERRY_STANDS_FOR(ElementType, ONNXTensorElementDataType);
SKERRY_STANDS_FOR(KernelContext, OrtKernelContext);
SKERRY_STANDS_FOR(KernelInfo, OrtKernelInfo);
SKERRY_STANDS_FOR(SessionOptions, OrtSessionOptions);
SKERRY_STANDS_FOR(Status, OrtStatus);
SKERRY_STANDS_FOR(TensorInfo, OrtTensorTypeAndShapeInfo);
SKERRY_STANDS_FOR(Value, OrtValue);

/// An int may stand for an enumeration, and a pointer to a constant for any other.
template <class Ours, class Real>
constexpr bool kIsAlike =
    std::is_convertible_v<Real, TheirsFor<Ours>> && sizeof(Ours) == sizeof(Real) &&
    (std::is_pointer_v<Real> || std::is_enum_v<Real> || std::is_same_v<Ours, Real>);

template <>
constexpr bool kIsAlike<void, void> = true;

template <class Result, class... Ours, class RealResult, class... Real>
constexpr bool are_alike(Result (* /*ours*/)(Ours...), RealResult (* /*real*/)(Real...)) {
  return kIsAlike<Result, RealResult> && (kIsAlike<Ours, Real> && ...);
}

template <int kPlace, class Signature, class Real>
constexpr bool is_at(Api::Entry<kPlace, Signature> /*entry*/, size_t offset, Real real) {
  return offset == kPlace * sizeof(void*) && are_alike(static_cast<Signature*>(nullptr), real);
}

#define SKERRY_CHECK_ENTRY(ours, real) \
  static_assert(is_at(ours, offsetof(OrtApi, real), OrtApi{}.real))

SKERRY_CHECK_ENTRY(kCreateStatus, CreateStatus);
SKERRY_CHECK_ENTRY(kCreateCustomOpDomain, CreateCustomOpDomain);
SKERRY_CHECK_ENTRY(kCustomOpDomainAdd, CustomOpDomain_Add);
SKERRY_CHECK_ENTRY(kAddCustomOpDomain, AddCustomOpDomain);
SKERRY_CHECK_ENTRY(kGetTensorMutableData, GetTensorMutableData);
SKERRY_CHECK_ENTRY(kGetTensorElementType, GetTensorElementType);
SKERRY_CHECK_ENTRY(kGetDimensionsCount, GetDimensionsCount);
SKERRY_CHECK_ENTRY(kGetDimensions, GetDimensions);
SKERRY_CHECK_ENTRY(kGetTensorTypeAndShape, GetTensorTypeAndShape);
SKERRY_CHECK_ENTRY(kGetInputCount, KernelContext_GetInputCount);
SKERRY_CHECK_ENTRY(kGetOutputCount, KernelContext_GetOutputCount);
SKERRY_CHECK_ENTRY(kGetInput, KernelContext_GetInput);
SKERRY_CHECK_ENTRY(kGetOutput, KernelContext_GetOutput);
SKERRY_CHECK_ENTRY(kReleaseTensorInfo, ReleaseTensorTypeAndShapeInfo);
SKERRY_CHECK_ENTRY(kGetConstantInput, KernelInfoGetConstantInput_tensor);

#define SKERRY_CHECK_MEMBER(ours, real)                                    \
  static_assert(offsetof(CustomOp, ours) == offsetof(OrtCustomOp, real) && \
                are_alike(CustomOp{}.ours, OrtCustomOp{}.real))

SKERRY_CHECK_MEMBER(name, GetName);
SKERRY_CHECK_MEMBER(provider, GetExecutionProviderType);
SKERRY_CHECK_MEMBER(input_type, GetInputType);
SKERRY_CHECK_MEMBER(input_count, GetInputTypeCount);
SKERRY_CHECK_MEMBER(output_type, GetOutputType);
SKERRY_CHECK_MEMBER(output_count, GetOutputTypeCount);
SKERRY_CHECK_MEMBER(destroy, KernelDestroy);
SKERRY_CHECK_MEMBER(input_kind, GetInputCharacteristic);
SKERRY_CHECK_MEMBER(output_kind, GetOutputCharacteristic);
SKERRY_CHECK_MEMBER(input_memory, GetInputMemoryType);
SKERRY_CHECK_MEMBER(least_variadic_inputs, GetVariadicInputMinArity);
SKERRY_CHECK_MEMBER(variadic_inputs_are_alike, GetVariadicInputHomogeneity);
SKERRY_CHECK_MEMBER(least_variadic_outputs, GetVariadicOutputMinArity);
SKERRY_CHECK_MEMBER(variadic_outputs_are_alike, GetVariadicOutputHomogeneity);
SKERRY_CHECK_MEMBER(create, CreateKernelV2);
SKERRY_CHECK_MEMBER(compute, KernelComputeV2);

static_assert(sizeof(CustomOp) >= sizeof(OrtCustomOp));
static_assert(offsetof(ApiBase, get_api) == offsetof(OrtApiBase, GetApi) &&
              are_alike(ApiBase{}.get_api, OrtApiBase{}.GetApi));

static_assert(kInvalidArgument == ORT_INVALID_ARGUMENT);
static_assert(kRequired == INPUT_OUTPUT_REQUIRED && kVariadic == INPUT_OUTPUT_VARIADIC);

#define SKERRY_CHECK_TYPE(ours, real) \
  static_assert(static_cast<int>(ElementType::ours) == ONNX_TENSOR_ELEMENT_DATA_TYPE_##real)

SKERRY_CHECK_TYPE(kAny, UNDEFINED);
SKERRY_CHECK_TYPE(kFloat32, FLOAT);
SKERRY_CHECK_TYPE(kUInt8, UINT8);
SKERRY_CHECK_TYPE(kInt32, INT32);
SKERRY_CHECK_TYPE(kInt64, INT64);
SKERRY_CHECK_TYPE(kBool, BOOL);
SKERRY_CHECK_TYPE(kFloat16, FLOAT16);
SKERRY_CHECK_TYPE(kFloat64, DOUBLE);
SKERRY_CHECK_TYPE(kBFloat16, BFLOAT16);

}  // namespace
}  // namespace skerry::onnx
