// Convolution, gather-GEMM-scatter, and conversions to and from dense tensors.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <atomic>
#include <cstring>
#include <tuple>

#include "base/check.h"
#include "bindings/call.h"
#include "bindings/pickle.h"
#include "bindings/plan.h"
#include "skerry/conv/gather_gemm_scatter.h"
#include "skerry/conv/sparse_conv.h"
#include "skerry/conv/sparse_dense.h"
#include "skerry/runtime/parallel.h"
#include "tensor/operands.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

class WeightLike : public nb::object {
  NB_OBJECT_DEFAULT(WeightLike, object, "skerry._typing.WeightLike", is_any_object)
};

Tensor call_sparse_conv(const ArrayLike& features, const WeightLike& weight, const Rulebook& book,
                        const MaybeArray& bias, const MaybeArray& scale, const MaybeArray& shift,
                        const MaybeArray& residual, bool relu, bool allow_tf32,
                        const MaybeArray& out, int64_t groups) {
  Call call("sparse_conv");
  const Tensor x = call.array("features", features);
  const PackedWeight* packed = nullptr;
  const Tensor w = nb::try_cast(weight, packed) && packed != nullptr
                       ? Tensor()
                       : call.array("weight", nb::handle(weight));
  const SparseConvOptions options{call.array("bias", bias),
                                  call.array("scale", scale),
                                  call.array("shift", shift),
                                  call.array("residual", residual),
                                  relu,
                                  allow_tf32,
                                  call.out(out),
                                  groups};
  return call.run([&](const Context& context) {
    return packed != nullptr ? sparse_conv(context, x, *packed, book, options)
                             : sparse_conv(context, x, w, book, options);
  });
}

auto call_sparse_conv_with_moments(const ArrayLike& features, const ArrayLike& weight,
                                   const Rulebook& book, const MaybeArray& bias, bool allow_tf32,
                                   int64_t groups) {
  Call call("sparse_conv_with_moments");
  const Tensor x = call.array("features", features);
  const Tensor w = call.array("weight", weight);
  const SparseConvOptions options{
      .bias = call.array("bias", bias), .allow_tf32 = allow_tf32, .groups = groups};
  const MeasuredFeatures result = call.run([&](const Context& context) {
    return sparse_conv_with_moments(context, x, w, book, options);
  });
  return std::tuple(result.features, result.moments);
}

/// A hash of the memory that a tensor on the CPU spans, at the speed of reading it.
uint64_t fingerprint(const Tensor& tensor) {
  constexpr int64_t kLanes = 4;
  constexpr int64_t kStep = kLanes * 2 * sizeof(uint64_t);
  // One wide product takes in two words. Adding them too keeps either when the other makes it 0.
  const auto mix = [](uint64_t state, uint64_t first, uint64_t second) {
    const uint64_t a = first ^ 0x9e3779b97f4a7c15;
    const uint64_t b = second ^ state ^ 0xd1b54a32d192ed03;
    const __uint128_t product = __uint128_t{a} * b;
    return (static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64)) + a + b;
  };
  const BufferView<const std::byte> bytes = tensor.footprint();
  std::atomic<uint64_t> total = 0;
  parallel_for(bytes.size(), 4096 * kStep, [&](int64_t begin, int64_t end) {
    uint64_t lanes[kLanes] = {};
    int64_t at = begin;
    for (; at + kStep <= end; at += kStep) {
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        uint64_t words[2] = {};
        std::memcpy(words, bytes.data() + at + lane * sizeof(words), sizeof(words));
        lanes[lane] = mix(lanes[lane], words[0], words[1]);
      }
    }
    uint64_t state = begin;
    for (; at < end; ++at) state = mix(state, std::to_integer<uint64_t>(bytes.data()[at]), 0);
    for (const uint64_t lane : lanes) state = mix(state, lane, 0);
    total += state;
  });
  return total;
}

void bind_packed_weight(nb::module_& module) {
  module.def("fingerprint", [](const ArrayLike& array) {
    Call call("fingerprint");
    const Tensor x = call.array("array", array);
    Arguments("fingerprint", Context()).check_device("array", x.device());
    return call.run([&](const Context& /*context*/) { return fingerprint(x); });
  });
  const auto pack = [](PackedWeight& self, const ArrayLike& weight) {
    Call call("PackedWeight");
    const Tensor w = call.array("weight", weight);
    new (&self)
        PackedWeight(call.run([&](const Context& context) { return PackedWeight(context, w); }));
  };
  const auto unpack = [](const PackedWeight& self) {
    const Context context = current_context(self.device());
    const ReleaseGil release;
    return self.unpack(context);
  };
  plan_class<PackedWeight>(
      module, "PackedWeight",
      "A copy of a weight in the layout that its device's kernels read.\n\n"
      "`sparse_conv` takes it for `weight`, and then does not pack on each call.")
      .def("__init__", pack, "weight"_a)
      .def("unpack", unpack, "A new tensor with the weight's values.")
      .def_prop_ro("shape", [](const PackedWeight& self) { return as_tuple(self.shape()); })
      .def_prop_ro("dtype", &PackedWeight::dtype)
      .def_prop_ro("device", &PackedWeight::device, nb::rv_policy::reference)
      .def("__getstate__", [=](const PackedWeight& self) { return pickled(unpack(self)); })
      .def("__setstate__", [=](PackedWeight& self, const State& state) {
        pack(self, std::get<0>(unpickled<ArrayLike>("PackedWeight", state)));
      });
}

auto call_sparse_conv_backward(const ArrayLike& grad_output, const ArrayLike& features,
                               const ArrayLike& weight, const Rulebook& book, bool need_features,
                               bool need_weight, bool need_bias, bool allow_tf32, int64_t groups) {
  Call call("sparse_conv_backward");
  const Tensor x = call.array("features", features);
  const Tensor w = call.array("weight", weight);
  const Tensor dy = call.array("grad_output", grad_output);
  const SparseConvGradients grads = call.run([&](const Context& context) {
    return sparse_conv_backward(context, dy, x, w, book,
                                {need_features, need_weight, need_bias, allow_tf32, groups});
  });
  return std::tuple(grads.features, grads.weight, grads.bias);
}

GemmForm parse_form(std::string_view form) {
  if (form == "NN") return GemmForm::kNN;
  if (form == "NT") return GemmForm::kNT;
  if (form == "TN") return GemmForm::kTN;
  fail("gather_gemm_scatter", "form must be 'NN', 'NT' or 'TN', got '{}'", form);
}

Tensor call_gather_gemm_scatter(const ArrayLike& a, const ArrayLike& b, const MaybeArray& c,
                                std::string_view form, const MaybeArray& a_rows,
                                const MaybeArray& b_rows, const MaybeArray& c_rows, double alpha,
                                double beta, const MaybeArray& out, bool allow_tf32) {
  Call call("gather_gemm_scatter");
  const Tensor left = call.array("a", a);
  const Tensor right = call.array("b", b);
  const GatherGemmScatterOptions options{call.array("c", c),
                                         parse_form(form),
                                         call.indices("a_rows", a_rows),
                                         call.indices("b_rows", b_rows),
                                         call.indices("c_rows", c_rows),
                                         alpha,
                                         beta,
                                         allow_tf32,
                                         call.out(out)};
  return call.run(
      [&](const Context& context) { return gather_gemm_scatter(context, left, right, options); });
}

/// `sparse_to_dense`, which is also the backward of `dense_to_sparse`.
void bind_scatter(nb::module_& module, const char* op, const char* rows_name, const char* doc) {
  module.def(
      op,
      [=](const ArrayLike& rows, const ArrayLike& coords, const Integers& shape, int64_t batch_size,
          bool channels_first) {
        Call call(op);
        const Tensor x = call.array(rows_name, rows);
        const Tensor sites = call.array("coords", coords);
        const Dims grid = call.integers("shape", shape);
        return call.run([&](const Context& context) {
          return sparse_to_dense(context, x, sites, grid, batch_size, channels_first);
        });
      },
      nb::arg(rows_name), "coords"_a, "shape"_a, "batch_size"_a, "channels_first"_a = true, doc);
}

void bind_dense(nb::module_& module) {
  bind_scatter(module, "sparse_to_dense", "features",
               "A [batch, channels, *shape] tensor, or with the channels last, that is 0 away from "
               "the sites.\n\n"
               "Where rows repeat a coordinate, the lowest-numbered one is written.");
  bind_scatter(module, "dense_to_sparse_backward", "grad_output",
               "The gradient of `dense`, from that of the features.");
  module.def(
      "sparse_to_dense_backward",
      [](const ArrayLike& grad_output, const ArrayLike& coords, bool channels_first) {
        Call call("sparse_to_dense_backward");
        const Tensor dy = call.array("grad_output", grad_output);
        const Tensor sites = call.array("coords", coords);
        return call.run([&](const Context& context) {
          return sparse_to_dense_backward(context, dy, sites, channels_first);
        });
      },
      "grad_output"_a, "coords"_a, "channels_first"_a = true, "The gradient of the features.");
  module.def(
      "dense_to_sparse",
      [](const ArrayLike& dense, bool channels_first) {
        Call call("dense_to_sparse");
        const Tensor x = call.array("dense", dense);
        const SparseTensor sparse = call.run(
            [&](const Context& context) { return dense_to_sparse(context, x, channels_first); });
        return std::tuple(sparse.features, sparse.coords);
      },
      "dense"_a, "channels_first"_a = true,
      "(features, coords) of the sites at which some channel is not 0, ascending.");
}

}  // namespace

void bind_conv(nb::module_& module) {
  bind_packed_weight(module);
  module.def("sparse_conv", call_sparse_conv, "features"_a, "weight"_a, "book"_a,
             "bias"_a = nb::none(), nb::kw_only(), "scale"_a = nb::none(), "shift"_a = nb::none(),
             "residual"_a = nb::none(), "relu"_a = false, "allow_tf32"_a = false,
             "out"_a = nb::none(), "groups"_a = 1,
             R"(Output row o sums features[i] @ weight[q] over the pairs (i, o, q) of `book`.

`features` is [inputs, in channels] and `weight` is [*kernel size, in channels, out channels], both
float32, float64, float16 or bfloat16. The result is relu((sum + bias) * scale + shift + residual),
rounded once. Beside halves, the three vectors may be float32. `residual` may be `out`. With `groups`,
the weight has in channels / groups, as in a dense convolution.)");
  module.def(
      "sparse_conv_with_moments", call_sparse_conv_with_moments, "features"_a, "weight"_a, "book"_a,
      "bias"_a = nb::none(), nb::kw_only(), "allow_tf32"_a = false, "groups"_a = 1,
      "`sparse_conv`, and the `channel_moments` of its result without another pass over it.");
  module.def("sparse_conv_backward", call_sparse_conv_backward, "grad_output"_a, "features"_a,
             "weight"_a, "book"_a, nb::kw_only(), "need_features"_a = true, "need_weight"_a = true,
             "need_bias"_a = true, "allow_tf32"_a = false, "groups"_a = 1,
             "The gradients of features, weight and bias, with None for those not needed.");
  module.def("gather_gemm_scatter", call_gather_gemm_scatter, "a"_a, "b"_a, "c"_a = nb::none(),
             "form"_a = "NN", "a_rows"_a = nb::none(), "b_rows"_a = nb::none(),
             "c_rows"_a = nb::none(), "alpha"_a = 1.0, "beta"_a = 0.0, "out"_a = nb::none(),
             nb::kw_only(), "allow_tf32"_a = false,
             R"(A matrix product over chosen rows, without a gathered copy of them.

NN: out[c_rows] = alpha * a[a_rows] @ b + beta * c[c_rows]
NT: out[c_rows] = alpha * a[a_rows] @ b.T + beta * c[c_rows]
TN: out = alpha * a[a_rows].T @ b[b_rows] + beta * c

An absent list stands for all rows. `c_rows` must be distinct. Other rows of `out` are left alone;
without `out` they are those of `c`, or else zeros up to the last row in `c_rows`.)");
  bind_dense(module);
}

}  // namespace skerry::python
