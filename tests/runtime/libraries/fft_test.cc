#include "skerry/runtime/fft.h"

#include <algorithm>
#include <numbers>
#include <thread>

#include "arrays.h"
#include "runtime/libraries/strided.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

Wide root_of_unity(int64_t power, int64_t n) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(power % n) / n);
}

/// The definition, axis by axis, on packed signals.
Values reference_dft(Values values, const Dims& sizes) {
  int64_t inner = 1;
  for (auto n = sizes.rbegin(); n != sizes.rend(); inner *= *n++) {
    Values result(values.size());
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int64_t k = i / inner % *n;
      for (int64_t j = 0; j < *n; ++j) {
        result[i] += values[i + (j - k) * inner] * root_of_unity(j * k, *n);
      }
    }
    values = result;
  }
  return values;
}

/// Lays out packed `values` after `offset` elements, with NaN in the gaps. Keeps `kept` elements of
/// the last axis.
Values lay_out(const Values& values, const Dims& sizes, int64_t kept, const Dims& strides,
               int64_t offset) {
  Values result(offset, kNan);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (i % sizes.back() >= kept) continue;
    auto place = std::ssize(result);
    if (!strides.empty()) {
      int64_t rest = i;
      place = offset;
      for (size_t axis = sizes.size(); axis > 0; rest /= sizes[--axis]) {
        place += rest % sizes[axis - 1] * strides[axis];
      }
      place += rest * strides[0];
    }
    result.resize(std::max(std::ssize(result), place + 1), kNan);
    result[place] = values[i];
  }
  result.emplace_back(kNan);
  return result;
}

struct FftData {
  FftData(const FftLayout& layout, bool real, int64_t offset) {
    int64_t volume = 1;
    for (const int64_t size : layout.sizes) volume *= size;
    const Values packed = noise(layout.batch * volume, real, 5);
    const int64_t last = layout.sizes.back();
    signal = lay_out(packed, layout.sizes, last, layout.signal_strides, offset);
    spectrum = lay_out(reference_dft(packed, layout.sizes), layout.sizes,
                       real ? last / 2 + 1 : last, layout.spectrum_strides, offset);
    round_trip = signal;
    for (Wide& value : round_trip) value *= static_cast<double>(volume);
  }

  Values signal;
  Values spectrum;
  Values round_trip;
};

template <class Signal>
void expect_transforms(const Stream& stream, const FftPlan<Signal>& plan, const FftLayout& layout,
                       int64_t offset = 0) {
  using Complex = typename FftPlan<Signal>::Complex;
  const FftData data(layout, std::is_floating_point_v<Signal>, offset);
  const auto shifted = [&](auto& buffer) { return buffer.subview(offset, buffer.size() - offset); };
  const Buffer<Signal> signal = upload<Signal>(stream, data.signal);
  Buffer<Complex> spectrum = upload<Complex>(stream, Values(data.spectrum.size(), kNan));
  Buffer<Signal> round_trip = upload<Signal>(stream, Values(data.signal.size(), kNan));
  plan.forward(stream, shifted(signal), shifted(spectrum));
  plan.inverse(stream, shifted(spectrum), shifted(round_trip));
  // Read last, so that a transform that wrote its input would show.
  EXPECT_EQ(relative_error(download(signal), data.signal), 0);
  EXPECT_LE(relative_error(download(spectrum), data.spectrum), kTolerance<Signal>);
  EXPECT_LE(relative_error(download(round_trip), data.round_trip), kTolerance<Signal>);
}

class FftTest : public OnDevice {
 protected:
  void expect_all_types(const FftLayout& layout, int64_t offset = 0) const {
    SCOPED_TRACE(::testing::PrintToString(layout.sizes));
    expect_transforms(stream, FftPlan<float>(device, layout), layout, offset);
    expect_transforms(stream, FftPlan<double>(device, layout), layout, offset);
    expect_transforms(stream, FftPlan<std::complex<float>>(device, layout), layout, offset);
    expect_transforms(stream, FftPlan<Wide>(device, layout), layout, offset);
  }
};
SKERRY_TEST_ON(library_places(), FftTest);

TEST_P(FftTest, MatchesTheDefinition) {
  for (const int64_t n : {1, 2, 3, 16, 30, 43, 47, 77, 106}) expect_all_types({{n}, 3});
  expect_all_types({{6, 7}, 2});
  expect_all_types({{53, 4}});
  expect_all_types({{3, 1, 4}, 2});
  expect_all_types({{4, 5, 1}});
  expect_all_types({{5, 6, 7}, 2});
  expect_all_types({{8}, 0});
}

TEST_P(FftTest, TakesAnyStridesAndAlignment) {
  expect_all_types({{9}, 2}, 1);
  expect_all_types({{10}, 3, {1, 3}, {}});
  expect_all_types({{5, 6}, 2, {}, {90, 1, 7}}, 1);
  expect_all_types({{3, 4, 5}, 2, {200, 60, 13, 2}, {1, 2, 7, 31}});
}

// At a cost of n² this would take minutes.
TEST_P(FftTest, IsQuickAndAccurateOnALargePrime) {
  constexpr int64_t kSize = 200003;
  Values impulse(kSize);
  impulse[12345] = 1;
  Values expected(kSize);
  for (int64_t k = 0; k < kSize; ++k) expected[k] = root_of_unity(12345 * k, kSize);
  const Buffer<Wide> signal = upload<Wide>(stream, impulse);
  Buffer<Wide> spectrum(stream, kSize);
  FftPlan<Wide>(device, {{kSize}}).forward(stream, signal, spectrum);
  EXPECT_LE(relative_error(download(spectrum), expected), kTolerance<Wide>);
}

TEST_P(FftTest, APlanServesManyThreadsAndStreams) {
  const ThreadCount count(3);
  const FftLayout layout{{7, 11}, 200};  // Sizes for which KISS FFT needs scratch.
  const FftPlan<float> plan(device, layout);
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&] { expect_transforms(Stream(device), plan, layout); });
  }
}

TEST_P(FftTest, RefusesBadArguments) {
  const auto refused_layout = [&](const char* text, const FftLayout& layout) {
    EXPECT_ERROR(ValueError, text, FftPlan<float>(device, layout));
  };
  refused_layout("1 to 3 axes, got []", {});
  refused_layout("1 to 3 axes", {{2, 2, 2, 2}});
  refused_layout("sizes must be from 1 to 2147483647, got [4, 0]", {{4, 0}});
  refused_layout("batch must not be negative", {{4}, -1});
  refused_layout("more than 64 bits", {{1 << 30, 1 << 30}, 1 << 30});
  refused_layout("signal_strides must be 2 strides", {{4}, 1, {1}});
  refused_layout("spectrum_strides must be 2 strides", {{4}, 1, {}, {4, -1}});

  Buffer<Wide> memory(stream, 16);
  const FftPlan<Wide> plan(device, {{4}, 2, {1, 1}});
  const BufferView<Wide> low = memory.subview(0, 8);
  EXPECT_ERROR(ValueError, "spectrum with sizes [2, 4] and strides [4, 1] needs 8 elements, got 7",
               plan.forward(stream, low, memory.subview(9, 7)));
  EXPECT_ERROR(ValueError, "spectrum overlaps signal",
               plan.forward(stream, low, memory.subview(4, 8)));
  EXPECT_ERROR(ValueError, "FftPlan.inverse: signal may overlap itself",
               plan.inverse(stream, low, memory.subview(8, 8)));
}

// These never reach a vendor's library, so they run on the emulator too.
using FftFrontTest = OnDevice;
SKERRY_TEST_ON(places(), FftFrontTest);

TEST_P(FftFrontTest, StagesStridedArrays) {
  const detail::Strided layout{{2, 3, 4, 5}, {1, 2, 7, 31}};
  const Values packed = noise(layout.count(), false, 1);
  const Values expected = lay_out(packed, {3, 4, 5}, 5, {1, 2, 7, 31}, 0);
  const Buffer<Wide> source = upload<Wide>(stream, packed);
  Buffer<Wide> destination = upload<Wide>(stream, Values(expected.size(), kNan));
  detail::copy_strided(stream, "stage", source.view(), detail::packed(layout), destination.view(),
                       layout);
  EXPECT_EQ(relative_error(download(destination), expected), 0);
}

TEST(Fft, KeepsToItsDevice) {
  if (find_platform("cuda").device_count() == 0) GTEST_SKIP() << "no GPU";
  Device& gpu = find_device("cuda");
  EXPECT_ERROR(ValueError, "the plan is for cpu",
               FftPlan<float>(cpu(), {{4}}).forward(gpu, {}, {}));
  if (!SKERRY_HAS_VENDOR_LIBRARIES) {
    EXPECT_ERROR(DeviceError, "cuFFT needs a build with", FftPlan<float>(gpu, {{4}}));
  }
}

}  // namespace
}  // namespace skerry::testing
