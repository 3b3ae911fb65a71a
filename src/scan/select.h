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
    const int64_t end = (run + 1) * kLength < count ? (run + 1) * kLength : count;
    const auto number = [&](int64_t i) {
      return list != nullptr ? list[i] : static_cast<int32_t>(i);
    };
    if (chosen == nullptr) {
      int32_t passed = 0;
      for (int64_t i = run * kLength; i < end; ++i) passed += test(number(i)) ? 1 : 0;
      starts[run] = passed;
      return;
    }
    // A number that fails is overwritten by the next, which spares a branch that no one predicts.
    int64_t i = run * kLength;
    for (int32_t place = starts[run], last = starts[run + 1]; place < last; ++i) {
      chosen[place] = number(i);
      place += test(number(i)) ? 1 : 0;
    }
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
