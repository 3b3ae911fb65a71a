// Runs one test source on every device.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "skerry/runtime/context.h"
#include "skerry/runtime/device.h"
#include "skerry/runtime/stream.h"

namespace skerry::testing {

struct Place {
  std::string name;
  Device* device;
  bool new_stream;
};

inline void PrintTo(const Place& place, std::ostream* out) { *out << place.name; }

/// The CPU inline, a CPU stream, and a stream of the first GPU (real or emulated) if there is one.
inline std::vector<Place> places() {
  std::vector<Place> result{{"cpu_inline", &cpu(), false}, {"cpu_stream", &cpu(), true}};
  if (find_platform("cuda").device_count() > 0) {
    result.push_back({"cuda", &find_device("cuda"), true});
  }
  return result;
}

/// The places whose streams are asynchronous.
inline std::vector<Place> queued_places() {
  std::vector<Place> result = places();
  std::erase_if(result, [](const Place& place) { return !place.new_stream; });
  return result;
}

inline std::vector<Place> gpu_places() {
  std::vector<Place> result = places();
  std::erase_if(result, [](const Place& place) { return *place.device == cpu(); });
  return result;
}

/// A fixture with a stream. No error may be left on it at the end.
class OnDevice : public ::testing::TestWithParam<Place> {
 protected:
  void TearDown() override { stream.synchronize(); }

  Device& device = *GetParam().device;
  const Stream stream = GetParam().new_stream ? Stream(device) : device.default_stream();
  const Context context{stream};
};

}  // namespace skerry::testing

#define SKERRY_TEST_ON(places, Fixture)                            \
  INSTANTIATE_TEST_SUITE_P(, Fixture, ::testing::ValuesIn(places), \
                           ::testing::PrintToStringParamName())
