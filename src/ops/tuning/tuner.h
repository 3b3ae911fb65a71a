// Tuning on real calls. Each call runs once, with one candidate, and now and then is timed: nothing
// is run twice, no buffer is disturbed, and no stream is waited for.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "skerry/base/dtype.h"
#include "skerry/base/function.h"
#include "skerry/runtime/context.h"

namespace skerry::tuning {

/// With the device's name (and on the CPU its SIMD target and threads), what a choice is kept
/// under.
struct Problem {
  std::string_view form;  ///< A literal that names the kernel and its mode.
  DType dtype;
  int64_t depth;
  int64_t columns;
  int64_t offsets;
  int64_t pairs;  ///< Sizes within a factor of two share a choice, and are timed per pair.
};

/// Calls `queue(candidate)` once, which queues the work on the context's stream. Candidates must
/// all give the same bits. The first is the default. Their names are stored in the cache on disk.
void run(const Context& context, const Problem& problem,
         std::span<const std::string_view> candidates, FunctionRef<void(int)> queue);

/// For tests and benchmarks: every `run` takes this candidate, modulo their number.
void force_candidate(std::optional<int> candidate);

/// For tests and benchmarks: what the last `run` in this thread did.
struct Choice {
  int candidate = 0;
  int candidates = 0;
  bool is_final = false;
};
Choice last_choice();

/// For tests: forgets every choice in memory, as a new process would have.
void forget_choices();

}  // namespace skerry::tuning
