// Optimiser steps.
#include <nanobind/stl/vector.h>

#include <string>
#include <vector>

#include "base/check.h"
#include "bindings/rows.h"
#include "skerry/rows/gradient_norm.h"
#include "skerry/rows/optimizers.h"

namespace skerry::python {
namespace {

using namespace nb::literals;

bool is_sparse(nb::handle gradient) { return nb::isinstance<SelectedRows>(gradient); }

/// The first decides the device.
struct GradientList {
  GradientList(std::string_view op, const std::vector<GradientLike>& given, bool is_written) {
    for (const GradientLike& object : given) {
      if (is_sparse(object)) {
        gradients.emplace_back(nb::cast<SelectedRows>(object));
      } else if (!is_written) {
        gradients.emplace_back(Call(op).array("each of gradients", nb::handle(object)));
      } else {
        const auto view = Call(op).out(nb::borrow<ArrayLike>(object), "each of gradients");
        gradients.emplace_back(view.value_or(Tensor()));
      }
    }
  }

  Device& device() const {
    if (gradients.empty()) return cpu();
    return std::visit([](const auto& first) -> Device& { return first.device(); }, gradients[0]);
  }

  std::vector<Gradient> gradients;
};

void bind_clipping(nb::module_& module) {
  module.def(
      "total_norm",
      [](const std::vector<GradientLike>& gradients, double ord) {
        const GradientList list("total_norm", gradients, false);
        return run_on(list.device(),
                      [&](const Context& on) { return total_norm(on, list.gradients, ord); });
      },
      "gradients"_a, "ord"_a = 2,
      "The float64 norm of dense and `SelectedRows` gradients as one vector. `ord` is positive.");
  module.def(
      "clip_grad_norm",
      [](const std::vector<GradientLike>& gradients, double max_norm, double ord,
         const MaybeArray& norm) {
        const GradientList list("clip_grad_norm", gradients, true);
        const std::optional<Tensor> known = Call("clip_grad_norm").array("norm", norm);
        return run_on(list.device(), [&](const Context& context) {
          return clip_grad_norm(context, list.gradients, max_norm, ord, known);
        });
      },
      "gradients"_a, "max_norm"_a, "ord"_a = 2, nb::kw_only(), "norm"_a = nb::none(),
      R"(Multiplies the gradients, in place, by max_norm / (norm + 1e-6) if that is below 1.

It returns the norm, which is their `total_norm` unless it is given. No two may share elements.)");
}

/// The arguments that every step has.
struct StepCall {
  StepCall(std::string_view name, const ArrayLike& given_p, const GradientLike& given_g,
           const Numbers& given_lr, const MaybeArray& master, const MaybeArray& skip_update,
           const MaybeArray& grad_scale, bool master_follows)
      : op(name), call(name), p(in_place("p", given_p)) {
    g = is_sparse(given_g) ? Gradient(nb::cast<SelectedRows>(given_g)) : call.array("g", given_g);
    const std::vector<double> rates = call.numbers("lr", given_lr);
    if (rates.size() != 1) fail(op, "lr must be one number, got {}", rates.size());
    lr = rates[0];
    mixed = {call.out(master, "master"), flag("skip_update", skip_update),
             flag("grad_scale", grad_scale), master_follows};
  }

  Tensor in_place(std::string_view name, const ArrayLike& object) const {
    return call.out(object, name).value_or(Tensor());
  }

  /// A plain Python value goes to the parameter's device.
  std::optional<Tensor> flag(std::string_view name, const MaybeArray& object) {
    if (!object || nb::hasattr(*object, "__dlpack__")) return call.array(name, object);
    const auto number = nb::module_::import_("numpy").attr("asarray")(*object, "float64");
    return call.array(name, number).to(current_context(p.device()));
  }

  /// `prepare(context)` gives the step.
  template <bool kApplies, class Prepare>
  auto run(Prepare prepare) const {
    return run_on(p.device(), [&](const Context& context) {
      if constexpr (kApplies) {
        prepare(context).apply();
      } else {
        return prepare(context);
      }
    });
  }

  std::string_view op;
  Call call;
  Tensor p;
  Gradient g;
  double lr = 0;
  MixedPrecision mixed;
};

template <bool kApplies>
auto call_lamb(const ArrayLike& p, const GradientLike& g, const Numbers& lr, const ArrayLike& m,
               const ArrayLike& v, const ArrayLike& b1pow, const ArrayLike& b2pow,
               const MaybeArray& master, const MaybeArray& skip_update, double wd, double b1,
               double b2, double eps, bool always_adapt, std::optional<bool> multi_precision,
               bool lazy, const MaybeArray& grad_scale, bool master_follows) {
  const StepCall step("lamb_step", p, g, lr, master, skip_update, grad_scale, master_follows);
  if (multi_precision && *multi_precision != master.has_value()) {
    fail(step.op, "multi_precision is {}, but master is {}", *multi_precision,
         master ? "given" : "None");
  }
  const LambState state{step.in_place("m", m), step.in_place("v", v), step.in_place("b1pow", b1pow),
                        step.in_place("b2pow", b2pow)};
  return step.run<kApplies>([&](const Context& context) {
    return prepare_lamb_step(context, step.p, step.g, state,
                             {step.lr, wd, b1, b2, eps, always_adapt, lazy}, step.mixed);
  });
}

template <bool kApplies>
auto call_adam(const ArrayLike& p, const GradientLike& g, const Numbers& lr, const ArrayLike& m,
               const ArrayLike& v, const ArrayLike& count, const MaybeArray& master,
               const MaybeArray& skip_update, double wd, double b1, double b2, double eps,
               bool decoupled, bool lazy, const MaybeArray& grad_scale, bool master_follows) {
  const StepCall step("adam_step", p, g, lr, master, skip_update, grad_scale, master_follows);
  const AdamState state{step.in_place("m", m), step.in_place("v", v), step.in_place("step", count)};
  return step.run<kApplies>([&](const Context& context) {
    return prepare_adam_step(context, step.p, step.g, state,
                             {step.lr, wd, b1, b2, eps, decoupled, lazy}, step.mixed);
  });
}

template <bool kApplies>
auto call_sgd(const ArrayLike& p, const GradientLike& g, const Numbers& lr, const MaybeArray& m,
              const MaybeArray& master, const MaybeArray& skip_update, double wd, double momentum,
              bool nesterov, bool lazy, const MaybeArray& grad_scale, bool master_follows) {
  const StepCall step("sgd_step", p, g, lr, master, skip_update, grad_scale, master_follows);
  const std::optional<Tensor> velocity = step.call.out(m, "m");
  return step.run<kApplies>([&](const Context& context) {
    return prepare_sgd_step(context, step.p, step.g, velocity,
                            {step.lr, wd, momentum, nesterov, lazy}, step.mixed);
  });
}

template <bool kApplies>
auto call_rowwise_adagrad(const ArrayLike& p, const GradientLike& g, const Numbers& lr,
                          const ArrayLike& sums, const MaybeArray& master,
                          const MaybeArray& skip_update, double wd, double eps,
                          const MaybeArray& grad_scale, bool master_follows) {
  const StepCall step("rowwise_adagrad_step", p, g, lr, master, skip_update, grad_scale,
                      master_follows);
  const Tensor row_sums = step.in_place("sums", sums);
  return step.run<kApplies>([&](const Context& context) {
    return prepare_rowwise_adagrad_step(context, step.p, step.g, row_sums, {step.lr, wd, eps},
                                        step.mixed);
  });
}

/// Binds `name` and `prepare_name`, whose arguments start with p, g and lr, and end with
/// grad_scale and master_follows.
template <class Apply, class Prepare, class... Arguments>
void bind_step(nb::module_& module, const std::string& name, Apply apply, Prepare prepare,
               const char* doc, const Arguments&... arguments) {
  module.def(name.c_str(), apply, "p"_a, "g"_a, "lr"_a, arguments..., "grad_scale"_a = nb::none(),
             nb::kw_only(), "master_follows"_a = false, doc);
  module.def(("prepare_" + name).c_str(), prepare, "p"_a, "g"_a, "lr"_a, arguments...,
             "grad_scale"_a = nb::none(), nb::kw_only(), "master_follows"_a = false,
             "The same step as a `PendingStep`.");
}

}  // namespace

void bind_optim(nb::module_& module) {
  bind_clipping(module);
  nb::class_<PendingStep>(module, "PendingStep",
                          "An optimiser step that is checked, and has written nothing yet.\n\n"
                          "Prepare those of all parameters and then apply them, and an error "
                          "leaves the whole model as it was.")
      .def("apply", [](PendingStep& self) {
        PendingStep step = std::move(self);  // With the GIL, so that only one thread gets it.
        const ReleaseGil release;
        step.apply();
      });

  const auto master = "master"_a = nb::none();
  const auto skip_update = "skip_update"_a = nb::none();
  const LambOptions lamb;
  bind_step(module, "lamb_step", call_lamb<true>, call_lamb<false>,
            R"(One step of LAMB, in place, for a dense or `SelectedRows` gradient.

`m` and `v` start at 0, and the one-element `b1pow` and `b2pow` at `b1` and `b2`. A lazy step
touches only the listed rows, each with its own trust ratio. For a half `p`, the state and `master`
are float32; with `master_follows`, outside writes to `p` reach it. A true `skip_update` changes
nothing, and `g` is divided by `grad_scale`.)",
            "m"_a, "v"_a, "b1pow"_a, "b2pow"_a, master, skip_update, "wd"_a = lamb.wd,
            "b1"_a = lamb.b1, "b2"_a = lamb.b2, "eps"_a = lamb.eps, "always_adapt"_a = false,
            "multi_precision"_a = nb::none(), "lazy"_a = lamb.lazy);
  const AdamOptions adam;
  bind_step(module, "adam_step", call_adam<true>, call_adam<false>,
            "One step of Adam, or with `decoupled` of AdamW. `step` is one int64 that starts at 0. "
            "The rest is as in `lamb_step`.",
            "m"_a, "v"_a, "step"_a, master, skip_update, "wd"_a = adam.wd, "b1"_a = adam.b1,
            "b2"_a = adam.b2, "eps"_a = adam.eps, "decoupled"_a = false, "lazy"_a = adam.lazy);
  const SgdOptions sgd;
  bind_step(module, "sgd_step", call_sgd<true>, call_sgd<false>,
            "One step of SGD, which needs `m` only with momentum. The rest is as in `lamb_step`.",
            "m"_a = nb::none(), master, skip_update, "wd"_a = sgd.wd, "momentum"_a = sgd.momentum,
            "nesterov"_a = false, "lazy"_a = sgd.lazy);
  const RowwiseAdagradOptions adagrad;
  bind_step(
      module, "rowwise_adagrad_step", call_rowwise_adagrad<true>, call_rowwise_adagrad<false>,
      "One lazy step of Adagrad with a single sum for each row, of its mean squared gradient. "
      "The rest is as in `lamb_step`.",
      "sums"_a, master, skip_update, "wd"_a = adagrad.wd, "eps"_a = adagrad.eps);
}

}  // namespace skerry::python
