#include "skerry/tensor.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <random>
#include <vector>

#include "skerry/runtime/diagnostics.h"
#include "support/buffers.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/gate.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class Tensors : public OnDevice {
 protected:
  Tensor counted(Dims shape, int64_t size) const {
    return Tensor::from_values(context, counting(size), std::move(shape));
  }
};
SKERRY_TEST_ON(places(), Tensors);

TEST_P(Tensors, AreRowMajorWhenNew) {
  const Tensor tensor = counted({2, 1, 3}, 6);
  EXPECT_EQ(tensor.dtype(), DType::kInt32);
  EXPECT_EQ(&tensor.device(), &device);
  EXPECT_THAT(tensor.strides(), ElementsAre(3, 3, 1));
  EXPECT_EQ(tensor.to_vector<int>(), counting(6));
  EXPECT_EQ(tensor.to(context).raw_data(), tensor.raw_data());
  EXPECT_THAT(Tensor::zeros(context, {}, DType::kFloat64).to_vector<double>(), ElementsAre(0));
}

TEST_P(Tensors, MayBeEmpty) {
  const Tensor empty = Tensor::zeros(context, {3, 0, 2}, DType::kInt32);
  EXPECT_EQ(empty.size(), 0);
  EXPECT_THAT(empty.to_vector<int>(), IsEmpty());
  EXPECT_THAT(counted({4}, 4).as_strided({0}, {INT64_MIN}, INT64_MAX).to_vector<int>(), IsEmpty());
  EXPECT_ERROR(IndexError, "outside", empty.as_strided({1}, {1}));
  for (Device* other : devices()) EXPECT_THAT(empty.to(*other).shape(), ElementsAre(3, 0, 2));
  EXPECT_THAT(Tensor().to(context).to_vector<float>(), IsEmpty());
}

TEST_P(Tensors, ReadTransposedReversedAndBroadcastViews) {
  const Tensor base = counted({2, 3}, 6);
  EXPECT_THAT(base.as_strided({3, 2}, {1, 3}).to_vector<int>(), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(base.as_strided({3}, {-2}, 5).to_vector<int>(), ElementsAre(5, 3, 1));
  EXPECT_THAT(base.as_strided({2, 2}, {0, 4}, 1).to_vector<int>(), ElementsAre(1, 5, 1, 5));
  EXPECT_THAT(base.as_strided({1, 2}, {INT64_MIN, 2}).to_vector<int>(), ElementsAre(0, 2));
  EXPECT_THAT(base.as_strided({6}, {-1}, 5).as_strided({2}, {1}, -5).to_vector<int>(),
              ElementsAre(0, 1));
}

TEST_P(Tensors, CopyLongAndDeepViews) {
  auto expected = counting(100'001);
  std::ranges::reverse(expected);
  EXPECT_TRUE(counted({100'001}, 100'001).as_strided({100'001}, {-1}, 100'000).to_vector<int>() ==
              expected);
  Dims shape(kMaxRank, 1);
  shape.front() = shape.back() = 2;
  EXPECT_THAT(counted({3}, 3).as_strided(shape, Dims(kMaxRank, 1)).to_vector<int>(),
              ElementsAre(0, 1, 1, 2));
}

TEST_P(Tensors, PackAnyLayoutAtAnyAlignment) {
  constexpr int64_t kMiddle = 4096;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  std::vector<std::byte> bytes(2 * kMiddle);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  const auto memory = upload(stream, bytes);
  for (int round = 0; round < 100; ++round) {
    const auto dtype = static_cast<DType>(random() % 12);
    const int64_t element = itemsize(dtype);
    const int64_t start = kMiddle + random() % 16;
    Dims shape(random() % 5);
    Dims strides(shape.size());
    for (auto& extent : shape) extent = 1 + random() % 4;
    for (auto& stride : strides) stride = static_cast<int64_t>(random() % 17) - 8;
    const Tensor view = Tensor::wrap({memory.data() + start, dtype, shape, strides, true, stream});

    std::vector<std::byte> expected;
    for (int64_t index = 0; index < view.size(); ++index) {
      int64_t offset = start;
      for (int64_t axis = view.ndim() - 1, rest = index; axis >= 0; rest /= shape[axis--]) {
        offset += rest % shape[axis] * strides[axis] * element;
      }
      expected.insert(expected.end(), &bytes[offset], &bytes[offset + element]);
    }
    const Tensor packed = view.to(context);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(packed.raw_data()) % element, 0) << "round " << round;
    EXPECT_TRUE(download(stream, packed.footprint()) == expected) << "round " << round;
  }
}

TEST_P(Tensors, GiveAViewOnlyOfContiguousAlignedElements) {
  const Tensor base = counted({4}, 4);
  zero(stream, base.as_strided({2}, {1}, 1).view<int>());
  EXPECT_THAT(base.to_vector<int>(), ElementsAre(0, 0, 0, 3));
  EXPECT_ERROR(ValueError, "contiguous", base.as_strided({2}, {2}).view<int>());
  EXPECT_ERROR(TypeError, "is int32, not float32", base.view<float>());
  const Tensor unaligned = Tensor::wrap({.data = base.footprint().data() + 1,
                                         .dtype = DType::kInt32,
                                         .shape = {1},
                                         .stream = stream});
  EXPECT_ERROR(ValueError, "aligned", unaligned.view<const int>());
  EXPECT_THAT(unaligned.to_vector<int>(), ElementsAre(0));
}

TEST_P(Tensors, StayReadOnlyThroughViews) {
  const Tensor view = counted({4}, 4).as_read_only().as_strided({2}, {1}, 2);
  EXPECT_ERROR(ValueError, "read-only", view.mutable_data<int>());
  EXPECT_ERROR(ValueError, "read-only", view.view<int>());
  EXPECT_THAT(download(stream, view.view<const int>()), ElementsAre(2, 3));
  for (Device* other : devices()) EXPECT_THAT(view.to(*other).to_vector<int>(), ElementsAre(2, 3));
}

TEST_P(Tensors, MoveToAnyStreamInOrderAndWithoutARace) {
  std::vector<Stream> targets;
  for (Device* other : devices()) {
    targets.push_back(other->default_stream());
    targets.emplace_back(*other);
  }
  set_race_check(true);
  for (const Stream& target : targets) {
    Tensor source = counted({6}, 6);
    fill32_async(stream, source.view<int>().subview(0, 1), 9);
    const Tensor moved = source.as_strided({3}, {-2}, 4).to(target);
    source = {};  // The copy may not have run yet.
    Tensor::zeros(context, {6}, DType::kInt32);
    EXPECT_EQ(&moved.device(), &target.device());
    EXPECT_THAT(moved.to_vector<int>(), ElementsAre(4, 2, 9)) << target.name();
  }
  set_race_check(false);
  EXPECT_EQ(take_races().size(), 0);
}

TEST_P(Tensors, RefuseBadArguments) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  const auto empty = [&](Dims shape) {
    return Tensor::empty(context, std::move(shape), DType::kInt32);
  };
  EXPECT_ERROR(ValueError, "got [2, -1]", empty({2, -1}));
  EXPECT_ERROR(ValueError, "got 65", empty(Dims(kMaxRank + 1, 1)));
  EXPECT_ERROR(MemoryError, "64 bits", empty({kHuge, kHuge}));
  EXPECT_ERROR(MemoryError, "64 bits", empty({0, kHuge, kHuge}));
  EXPECT_ERROR(MemoryError, "no room", empty({kHuge, 1 << 20}));
  EXPECT_ERROR(TypeError, "number 99", Tensor::empty(context, {1}, static_cast<DType>(99)));
  EXPECT_ERROR(ValueError, "5 values do not fill shape [2, 3]", counted({2, 3}, 5));

  const Tensor base = counted({6}, 6);
  EXPECT_ERROR(TypeError, "not int64", base.to_vector<int64_t>());
  EXPECT_ERROR(ValueError, "each axis", base.as_strided({2, 3}, {1}));
  EXPECT_ERROR(IndexError, "outside 0 to 5", base.as_strided({6}, {1}, 1));
  EXPECT_ERROR(IndexError, "outside", base.as_strided({2}, {-1}));
  EXPECT_ERROR(IndexError, "outside", base.as_strided({2}, {1}, INT64_MAX));
  EXPECT_ERROR(ValueError, "64 bits", base.as_strided({3}, {INT64_MIN}));
  EXPECT_ERROR(ValueError, "null", Tensor::wrap({.shape = {1}}));
  EXPECT_ERROR(ValueError, "64 bits",
               Tensor::wrap({.data = base.raw_data(), .shape = {2}, .strides = {INT64_MAX}}));
}

class QueuedTensors : public OnDevice {};
SKERRY_TEST_ON(queued_places(), QueuedTensors);

TEST_P(QueuedTensors, HoldTheCallersMemoryUntilTheirStreamHasPassed) {
  const auto memory = std::make_shared<Buffer<float>>(context, 4);
  Gate gate(stream);
  Tensor::wrap({.data = memory->data(), .shape = {4}, .stream = stream, .owner = memory});
  EXPECT_EQ(memory.use_count(), 2);
  gate.open();
  stream.synchronize();
  EXPECT_EQ(memory.use_count(), 1);
}

}  // namespace
}  // namespace skerry::testing
