#include <skerry/skerry.h>

#include <vector>

int main() {
  const skerry::Context context;  // The CPU. Pass a device or a stream to run elsewhere.
  const auto coords = skerry::Tensor::from_values(context, std::vector{0, 0, 0, 1, 0, 4}, {3, 2});
  const auto features = skerry::Tensor::from_values(context, std::vector{1.F, 2.F, 3.F}, {3, 1});
  const auto weight =
      skerry::Tensor::from_values(context, std::vector{1.F, 10.F, 100.F}, {3, 1, 1});

  const auto book =
      skerry::Rulebook::submanifold(context, coords, /*shape=*/{5}, /*kernel_size=*/3);
  const skerry::Tensor out = skerry::sparse_conv(context, features, weight, book, {.relu = true});
  return out.to_vector<float>() == std::vector{210.F, 21.F, 30.F} ? 0 : 1;
}
