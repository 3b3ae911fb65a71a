// The numbers that pass a test, in order, on either platform.
#pragma once

#include <cstdint>

#include "base/math.h"
#include "ops/primitives.h"
#include "skerry/runtime/for_range.h"

namespace skerry::scan {

/// A thread takes a run of numbers, so the scratch is small beside a survey.
template <class Test>
struct SelectRun {
  static constexpr int64_t kLength = 256;

  /// Counts into `starts` without `chosen`, and otherwise writes from there on.
  SKERRY_HOST_DEVICE void operator()(int64_t run, int32_t* starts) const {
    int32_t place = chosen != nullptr ? starts[run] : 0;
    for (int64_t i = run * kLength; i < (run + 1) * kLength && i < count; ++i) {
      const int32_t number = list != nullptr ? list[i] : static_cast<int32_t>(i);
      if (!test(number)) continue;
      if (chosen != nullptr) chosen[place] = number;
      ++place;
    }
    if (chosen == nullptr) starts[run] = place;
  }

  Test test;
  const int32_t* list;
  int64_t count;
  int32_t* chosen;
};

/// From the first `count` of `list`, or without one from 0, 1, 2 and so on. Waits.
template <class Test>
Buffer<int32_t> select(const Context& context, const int32_t* list, int64_t count, Test test) {
  const int64_t runs = ceil_div(count, SelectRun<Test>::kLength);
  const Range each_run{runs, "select", 64};
  auto starts = Buffer<int32_t>::zeros(context, runs + 1);
  for_range(context.stream(), each_run, SelectRun<Test>{test, list, count, nullptr}, starts.view());
  exclusive_scan(context, starts);
  Buffer<int32_t> chosen(context, read_element(context, starts.view(), runs));
  if (chosen.size() > 0) {
    for_range(context.stream(), each_run, SelectRun<Test>{test, list, count, chosen.data()},
              starts.view());
  }
  return chosen;
}

}  // namespace skerry::scan
