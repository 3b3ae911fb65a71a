// A `Network` as the node skerry::Network of ONNX Runtime. docs/onnx.md lists its inputs.
#include <algorithm>
#include <array>
#include <exception>
#include <memory>
#include <utility>

#include "base/check.h"
#include "onnx/abi.h"
#include "skerry/network.h"
#include "tensor/operands.h"

namespace skerry::onnx {
namespace {

constexpr std::string_view kOp = "skerry::Network";

enum Input : uint8_t { kFile, kFeatures, kCoords, kShape, kBatchSize, kFirstOther };

// The last is variadic, so that the network's further inputs can follow the batch size.
constexpr std::array kInputTypes{ElementType::kUInt8, ElementType::kAny, ElementType::kAny,
                                 ElementType::kInt64, ElementType::kAny};

using Typed = std::pair<ElementType, DType>;
constexpr auto kDtypes = std::to_array<Typed>({{ElementType::kFloat32, DType::kFloat32},
                                               {ElementType::kUInt8, DType::kUInt8},
                                               {ElementType::kBool, DType::kBool},
                                               {ElementType::kInt32, DType::kInt32},
                                               {ElementType::kInt64, DType::kInt64},
                                               {ElementType::kFloat16, DType::kFloat16},
                                               {ElementType::kFloat64, DType::kFloat64},
                                               {ElementType::kBFloat16, DType::kBFloat16}});

struct RuntimeFailure {
  Status* status;
};

void check(Status* status) {
  if (status != nullptr) throw RuntimeFailure{status};
}

/// No exception may cross the C interface.
template <class Body>
Status* guarded(const Api& api, Body body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const RuntimeFailure& failure) {
    return failure.status;
  } catch (const std::exception& error) {
    return api.call(kCreateStatus, kInvalidArgument, error.what());
  }
}

Tensor view_of(const Api& api, const Value* value) {
  TensorInfo* info = nullptr;
  check(api.call(kGetTensorTypeAndShape, value, &info));
  const auto release = [&](TensorInfo* done) { api.call(kReleaseTensorInfo, done); };
  const std::unique_ptr<TensorInfo, decltype(release)> owner(info, release);
  ElementType type{};
  size_t rank = 0;
  void* data = nullptr;
  check(api.call(kGetTensorElementType, info, &type));
  check(api.call(kGetDimensionsCount, info, &rank));
  Dims shape(rank);
  check(api.call(kGetDimensions, info, shape.data(), rank));
  check(api.call(kGetTensorMutableData, value, &data));
  const auto* known = std::ranges::find(kDtypes, type, &Typed::first);
  if (known == kDtypes.end())
    fail<TypeError>(kOp, "no tensor can have ONNX's element type {}", static_cast<int>(type));
  return Tensor::wrap({.data = data, .dtype = known->second, .shape = std::move(shape)});
}

Network load(const Api& api, const KernelInfo* info) {
  int is_constant = 0;
  const Value* value = nullptr;
  check(api.call(kGetConstantInput, info, size_t{kFile}, &is_constant, &value));
  if (is_constant == 0) fail(kOp, "its first input, the network's file, must be an initializer");
  const BufferView<const std::byte> bytes = view_of(api, value).footprint();
  return Network::from_bytes(Context(), {bytes.data(), static_cast<size_t>(bytes.size())});
}

struct Kernel {
  Tensor input(const KernelContext* call, size_t number) const {
    const Value* value = nullptr;
    check(api.call(kGetInput, call, number, &value));
    return view_of(api, value);
  }

  void compute(KernelContext* call) const {
    const Dims batch = input(call, kBatchSize).to_vector<int64_t>();
    if (batch.size() != 1) fail(kOp, "batch_size must be one number, got {}", batch);
    NetworkInput given{input(call, kFeatures), input(call, kCoords),
                       input(call, kShape).to_vector<int64_t>(),
                       batch[0] == -1 ? std::nullopt : std::optional(batch[0])};
    std::vector<InputInfo> others = network.inputs();
    std::erase_if(others, [](const InputInfo& info) {
      return info.name == "features" || info.name == "coords";
    });
    size_t count = 0;
    check(api.call(kGetInputCount, call, &count));
    if (count != kFirstOther + others.size())
      fail(kOp, "the node must have {} inputs, got {}", kFirstOther + others.size(), count);
    for (size_t i = 0; i < others.size(); ++i)
      given.others[others[i].name] = input(call, kFirstOther + i);
    std::vector<Tensor> results;
    for (NetworkOutput& output : network(Context(), given)) {
      results.push_back(std::move(output.features));
      if (output.coords) results.push_back(std::move(*output.coords));
    }
    check(api.call(kGetOutputCount, call, &count));
    if (count != results.size())
      fail(kOp, "the node must have {} outputs, got {}", results.size(), count);
    for (size_t i = 0; i < count; ++i) {
      const Dims& shape = results[i].shape();
      Value* value = nullptr;
      check(api.call(kGetOutput, call, i, shape.data(), shape.size(), &value));
      const Tensor out = view_of(api, value);
      Arguments(kOp, Context()).check(fmt::format("output {}", i), out, shape, results[i].dtype());
      copy_elements(cpu().default_stream(), results[i], out);
    }
  }

  const Api& api;
  Network network;
};

using Self = CustomOp::Self;

constexpr CustomOp kNetworkOp{
    .version = kApiVersion,
    .older_create = nullptr,
    .name = [](Self) { return "Network"; },
    .provider = [](Self) { return "CPUExecutionProvider"; },
    .input_type = [](Self, size_t input) { return kInputTypes[input]; },
    .input_count = [](Self) { return kInputTypes.size(); },
    .output_type = [](Self, size_t) { return ElementType::kAny; },
    .output_count = [](Self) { return size_t{1}; },
    .older_compute = nullptr,
    .destroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); },
    .input_kind = [](Self, size_t number) { return number == kBatchSize ? kVariadic : kRequired; },
    .output_kind = [](Self, size_t) { return kVariadic; },
    .input_memory = [](Self, size_t) { return 0; },
    .least_variadic_inputs = [](Self) { return 1; },
    .variadic_inputs_are_alike = [](Self) { return 0; },
    .least_variadic_outputs = [](Self) { return 1; },
    .variadic_outputs_are_alike = [](Self) { return 0; },
    .create =
        [](Self, const Api* api, const KernelInfo* info, void** kernel) {
          return guarded(*api, [&] { *kernel = new Kernel{*api, load(*api, info)}; });
        },
    .compute =
        [](void* erased, KernelContext* call) {
          const Kernel& kernel = *static_cast<Kernel*>(erased);
          return guarded(kernel.api, [&] { kernel.compute(call); });
        },
    .of_later_versions = {}};

}  // namespace

/// What ONNX Runtime calls in a library of custom ops.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" SKERRY_API Status* RegisterCustomOps(SessionOptions* options, const ApiBase* base) {
  const Api* api = base->get_api(kApiVersion);
  if (api == nullptr)
    return base->get_api(1)->call(kCreateStatus, kInvalidArgument,
                                  "Skerry needs ONNX Runtime 1.16");
  return guarded(*api, [&] {
    // It must outlive every session, and nothing says when the last one goes.
    Domain* domain = nullptr;
    check(api->call(kCreateCustomOpDomain, "skerry", &domain));
    check(api->call(kCustomOpDomainAdd, domain, &kNetworkOp));
    check(api->call(kAddCustomOpDomain, options, domain));
  });
}

}  // namespace skerry::onnx
