// An elementwise op and two reductions, each made from a function of single elements. It runs them
// on every device, and fails if a result is wrong. docs/adding-an-op.md explains it.
#include <cmath>
#include <cstdint>
#include <iostream>
#include <optional>
#include <vector>

#include "skerry/dense/print.h"
#include "skerry/iterator.h"

namespace sk = skerry;

sk::Tensor lerp(const sk::Context& context, const sk::Operand& from, const sk::Operand& to,
                float weight, const std::optional<sk::Tensor>& out = {}) {
  const auto mix = [weight] SKERRY_HOST_DEVICE(float a, float b) { return a + weight * (b - a); };
  return sk::map<float(float, float)>(context, "lerp", mix, {from, to}, out);
}

sk::Tensor product(const sk::Context& context, const sk::Tensor& x,
                   const sk::ReduceOptions& options = {}) {
  const auto times = [] SKERRY_HOST_DEVICE(double a, double b) { return a * b; };
  return sk::fold(context, "product", 1.0, times, x, options);
}

struct Span {
  struct State {
    float low;
    float high;
  };

  SKERRY_HOST_DEVICE State identity() const { return {INFINITY, -INFINITY}; }
  SKERRY_HOST_DEVICE State term(float x) const { return {x, x}; }
  SKERRY_HOST_DEVICE State combine(State a, State b) const {
    return {std::fmin(a.low, b.low), std::fmax(a.high, b.high)};
  }
  SKERRY_HOST_DEVICE float finish(State state) const { return state.high - state.low; }
};

sk::Tensor span(const sk::Context& context, const sk::Tensor& x,
                const sk::ReduceOptions& options = {}) {
  return sk::reduce<float>(context, "span", Span(), x, options);
}

template <class T>
bool shows(const char* name, const sk::Tensor& result, const std::vector<T>& expected) {
  std::cout << name << ":\n" << result << '\n';
  return result.to_vector<T>() == expected;
}

bool works_on(const sk::Context& context) {
  const auto x = sk::Tensor::from_values(context, std::vector<int32_t>{1, 2, 3, 4, 5, 9}, {2, 3});
  return shows<float>("lerp", lerp(context, x.transpose(), 1, 0.5F), {1, 2.5, 1.5, 3, 2, 5}) &&
         shows<double>("product", product(context, x), {1080}) &&
         shows<float>("span", span(context, x, {.axis = sk::Dims{1}}), {2, 5});
}

int main() {
  const bool has_gpu = sk::find_platform("cuda").device_count() > 0;
  return works_on(sk::cpu()) && (!has_gpu || works_on(sk::find_device("cuda"))) ? 0 : 1;
}
