// Attention with narrow heads, where long stretches of queries all see one range of keys.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/attention/kernels.h"

namespace skerry::attention {

struct Patch {
  int64_t first_key;
  int64_t key_end;
  int64_t first_query;
  int64_t query_end;
};

struct PatchJob {
  /// Not float64. It has one width, no option, and perhaps no statistics.
  Attention problem;
  int64_t rows;
  std::vector<Patch> patches;
  const int32_t* order = nullptr;  ///< The row at each place, if they are not the same.

  /// Whether the factors of its products may be rounded to bfloat16, where that is faster.
  bool may_round = false;

  /// If not null, it is set to whether a sum was not finite, or a score so large that another
  /// kernel's rounding of it would not fit these statistics.
  bool* is_extreme = nullptr;
};

/// None, unless they suit the problem and are the whole pattern.
std::vector<Patch> find_patches(const Plan& plan, const Attention& problem);

/// Queues it on a stream of the CPU.
void attend_in_patches(const Context& context, PatchJob job);

}  // namespace skerry::attention
