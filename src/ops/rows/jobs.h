// What each kernel of the row ops is given. "Sums" are float32, or float64 beside float64 rows.
#pragma once

#include <cstdint>
#include <variant>

#include "ops/gather/views.h"
#include "ops/gather/work.h"
#include "ops/platform.h"

namespace skerry::rows {

using gather::Indices, gather::Matrix, gather::Reals, gather::Segments, gather::Work;

/// The float32 scale and then the offset that follow the codes of an 8-bit row.
inline constexpr int64_t kCodingBytes = 8;

/// A list whose entry k is weights[k] × source[rows[k]]. A uint8 source has 8-bit rows.
struct Terms {
  Matrix source;
  int64_t width;
  int64_t count;
  Indices rows = {};
  const void* weights = nullptr;  ///< Sums. Without them, all are 1.
  int64_t skipped = -1;           ///< A row that is left out.
};

/// A segment is added in chunks of 128 terms, those in chunks of 128, and so on. That shares a long
/// one among threads and keeps its error small, in an order that depends on its length alone.
inline constexpr int kChunkBits = 7;
inline constexpr int64_t kChunk = 1 << kChunkBits;
inline constexpr int kChunkLevels = 4;

/// The sums of whole chunks. A chunk of n terms spans just one multiple of n in the list, and that
/// numbers its row.
struct ChunkSums {
  Matrix levels[kChunkLevels];
};

/// An item is a row of `chunks.levels[level]`.
struct SumChunks {
  Terms terms;
  Segments segments;
  ChunkSums chunks;
  int level;
};

/// Where the sums of segments go.
struct SumOutput {
  Matrix out;
  const int64_t* rows = nullptr;  ///< The row for each segment, unless it is the segment's number.
  bool mean = false;
  const int32_t* counts = nullptr;  ///< What a mean divides by, unless it is the segment's length.
};

/// An item is a segment.
struct SumSegments {
  Terms terms;
  Segments segments;
  ChunkSums chunks;
  SumOutput output;
};

/// out[k] = source[rows[k]].
struct CopyRows {
  Terms terms;
  Matrix out;
};

/// out[k] = source[rows[k]] · others[owners[k]], or 0 for the skipped row. An item is `kAbreast` of
/// them.
struct DotRows {
  Terms terms;
  Matrix others;
  const int32_t* owners;
  Reals out;
};

/// The logit of a sample at a node is weight[node] · x[sample] + bias[node].
struct Logits {
  Matrix x;
  Matrix weight;
  Reals bias;
  int64_t width;
};

/// An item is a sample, and its path is a segment of the entries.
struct FollowPaths {
  Logits logits;
  const int32_t* starts;
  int64_t entries;
  const int64_t* nodes;
  Reals signs;    ///< Sums: 1 for branch 0, and -1 for branch 1.
  Reals scratch;  ///< A sum for each entry. Backward leaves the gradients of the logits there.
  Reals loss;     ///< Written forward. Backward reads its gradient.
  bool is_backward = false;
  Matrix grad_x = {};
};

/// Minus the log-probabilities of both branches, as sums [samples, 2, nodes]. An item is one sample
/// at a run of nodes.
struct BranchCosts {
  static constexpr int64_t kRun = 64;

  Logits logits;
  int64_t samples;
  int64_t nodes;
  Matrix costs;
};

/// An item is a sample and a class, whose log-probability it adds up from `BranchCosts`.
struct AddBranchCosts {
  Matrix costs;
  const int32_t* branches;
  int64_t classes;
  Matrix out;
};

/// A class or a node, as `ClassTree::children` numbers them.
struct Candidate {
  double log_prob;
  int32_t id;
};

/// An item is a sample.
struct SearchTree {
  Logits logits;
  const int32_t* children;
  int64_t classes;
  int64_t depth;
  int64_t k;
  Candidate* scratch;  ///< k + depth for each sample.
  Matrix log_probs;
  int64_t* top_classes;
};

using Job = std::variant<SumChunks, SumSegments, CopyRows, DotRows, FollowPaths, BranchCosts,
                         AddBranchCosts, SearchTree>;

void launch(OnCpu, const Context& context, const Work& work, const Job& job);
void launch(OnCuda, const Context& context, const Work& work, const Job& job);

inline void launch(const Context& context, const Work& work, const Job& job) {
  if (work.items > 0) visit_platform(context, [&](auto on) { launch(on, context, work, job); });
}

}  // namespace skerry::rows
