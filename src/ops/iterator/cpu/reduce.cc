// Feeds the tiles of a reduction to its loops.
//
// A tile is a stretch of terms for each of a group of outputs. A task folds a piece, which is a
// few tiles of one group. If a group has several pieces, their states are merged in pairs.
#include <algorithm>
#include <cstdlib>

#include "base/math.h"
#include "ops/iterator/cpu/stage.h"
#include "ops/iterator/reduce.h"
#include "skerry/runtime/parallel.h"

namespace skerry::dense {
namespace {

using detail::WalkAxis;

/// The states of one group, which stay in the L1 cache or just behind it.
constexpr int64_t kStateBytes = 32768;

/// The terms of one output in a piece. The least keeps the pieces' states few beside the input;
/// the most is for one chain of additions, which in float64 then drifts by less than 1e-13.
constexpr int64_t kFewestTerms = 256;
constexpr int64_t kLongestChain = 1024;

/// Fewer outputs do not fill the vectors.
constexpr int64_t kFewOutputs = 16;
constexpr int64_t kJoinedRows = 32;

/// A group is split for more tasks, but not below `kShortestShare` outputs.
constexpr int64_t kEnoughTasks = 8;
constexpr int64_t kShortestShare = 512;

class Reduction {
 public:
  Reduction(const detail::ReduceJob& job, DType stored, const detail::ReduceKernel& kernel)
      : walk_(job.walk),
        reduced_(job.reduced),
        stored_(stored),
        kernel_(kernel),
        task_elements_(detail::task_elements(job.outputs * job.terms, itemsize(kernel.input))) {
    choose_tile();
    tiles_per_line_ = ceil_div(terms().extent, tile_terms_);
    groups_per_line_ = ceil_div(outputs().extent, tile_outputs_);
    tiles_ = tiles_per_line_ * walk_.count(1, reduced_);
    groups_ = groups_per_line_ * walk_.count(reduced_ + 1, walk_.rank);
    const int64_t piece_terms = std::max(task_elements_ / tile_outputs_, kFewestTerms);
    const int64_t most_tiles = along_ ? kLongestChain : kLongestChain / tile_terms_;
    tiles_per_piece_ = std::clamp<int64_t>(piece_terms / tile_terms_, 1, most_tiles);
    pieces_ = std::max<int64_t>(ceil_div(tiles_, tiles_per_piece_), 1);
  }

  int64_t scratch_bytes() const {
    return pieces_ > 1 ? detail::checked_bytes(groups_ * pieces_, piece_bytes()) : 0;
  }

  void run(std::byte* scratch) const {
    const int64_t task =
        std::clamp<int64_t>(tiles_, 1, tiles_per_piece_) * tile_terms_ * tile_outputs_;
    parallel_for(groups_ * pieces_, ceil_div(task_elements_, task),
                 [&](int64_t begin, int64_t end) {
                   Stage stage;
                   stage.set_dtypes(stored_, kernel_.input);
                   alignas(kAlignment) std::byte own_states[kStateBytes];
                   for (int64_t i = begin; i < end; ++i) {
                     std::byte* states = pieces_ > 1 ? scratch + i * piece_bytes() : own_states;
                     const Group group = group_at(i / pieces_);
                     fold_piece(group, i % pieces_, stage, states);
                     if (pieces_ == 1) finish(group, states);
                   }
                 });
    if (pieces_ == 1) return;
    parallel_for(groups_, ceil_div(task_elements_, pieces_ * tile_outputs_),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t i = begin; i < end; ++i) {
                     merge_pieces(group_at(i), scratch + i * pieces_ * piece_bytes());
                   }
                 });
  }

 private:
  struct Group {
    int64_t size;
    int64_t offsets[2];  ///< Of its first output, and of that output's first term.
  };

  const WalkAxis& terms() const { return walk_.axes[0]; }
  const WalkAxis& outputs() const { return walk_.axes[reduced_]; }
  int64_t piece_bytes() const { return tile_outputs_ * kernel_.state_bytes; }

  // Vectors run along the axis that is innermost in memory, unless it is too short to fill them.
  void choose_tile() {
    const int64_t term_stride = std::abs(terms().strides[1]);
    const int64_t output_stride = std::abs(outputs().strides[1]);
    const bool terms_inside = output_stride == 0 || term_stride < output_stride;
    along_ = outputs().extent < kFewOutputs
                 ? terms().extent >= outputs().extent
                 : terms_inside && terms().extent >= kernel_.shortest_line;

    const int64_t element = itemsize(stored_);
    const bool is_ready =
        stored_ == kernel_.input && reinterpret_cast<uintptr_t>(walk_.data[1]) % element == 0;
    const bool is_packed = (along_ ? terms() : outputs()).strides[1] == element;
    takes_steps_ = is_ready && along_ && !is_packed && kernel_.fold_strided != nullptr &&
                   (terms_inside || outputs().extent == 1);
    const bool in_place = is_ready && (is_packed || takes_steps_);
    // Half of a stage's buffer, so that it stays in the L1 cache.
    const int64_t staged = detail::kTileBytes / 2 / std::max(element, itemsize(kernel_.input));
    const int64_t most_outputs = std::min(
        outputs().extent, kStateBytes / std::max(kernel_.state_bytes, itemsize(kernel_.output)));
    const int64_t line_terms = std::max<int64_t>(terms().extent, 1);
    joins_rows_ = is_ready && along_ && !in_place && outputs().extent < kFewOutputs &&
                  outputs().strides[1] == element &&
                  terms().strides[1] == outputs().extent * element;
    if (joins_rows_) {
      tile_outputs_ = outputs().extent;
      tile_terms_ = std::min(line_terms, kJoinedRows * kFewestTerms);
    } else if (along_) {
      const int64_t elements = in_place ? task_elements_ : staged;
      tile_terms_ = std::min(line_terms, elements / (terms_inside || in_place ? 1 : most_outputs));
      tile_outputs_ = std::min(most_outputs, elements / tile_terms_);
    } else {
      const int64_t lines = std::min<int64_t>(line_terms, terms_inside ? 64 : 4);
      // Long lines stream best, but with few terms the groups are all that threads can share.
      const int64_t groups = ceil_div(kEnoughTasks, ceil_div(line_terms, kFewestTerms));
      const int64_t share = std::max(ceil_div(outputs().extent, groups), kShortestShare);
      tile_outputs_ = std::min(most_outputs, in_place ? share : staged / lines);
      tile_terms_ =
          std::min({line_terms, kFewestTerms, in_place ? line_terms : staged / tile_outputs_});
    }
  }

  Group group_at(int64_t index) const {
    const int64_t first = index % groups_per_line_ * tile_outputs_;
    Group group{std::min(tile_outputs_, outputs().extent - first),
                {first * outputs().strides[0], first * outputs().strides[1]}};
    walk_.locate(reduced_ + 1, walk_.rank, index / groups_per_line_, group.offsets);
    return group;
  }

  void fold_piece(const Group& group, int64_t piece, Stage& stage, std::byte* states) const {
    const void* reducer = kernel_.reducer.get();
    kernel_.reset(reducer, states, group.size);
    const int64_t end = std::min(tiles_, (piece + 1) * tiles_per_piece_);
    for (int64_t tile = piece * tiles_per_piece_; tile < end; ++tile) {
      const int64_t first = tile % tiles_per_line_ * tile_terms_;
      int64_t offsets[2] = {0, group.offsets[1] + first * terms().strides[1]};
      walk_.locate(1, reduced_, tile / tiles_per_line_, offsets);
      Patch patch{walk_.data[1] + offsets[1], terms().strides[1], outputs().strides[1]};
      TileSize size{std::min(tile_terms_, terms().extent - first), group.size};
      if (joins_rows_) {
        fold_joined(patch, size, states);
        continue;
      }
      if (takes_steps_) {
        kernel_.fold_strided(states, {patch.data, patch.pitch, size.width, size.height},
                             patch.step);
        continue;
      }
      if (!along_) {
        std::swap(patch.step, patch.pitch);
        std::swap(size.width, size.height);
      }
      const Patch lines = stage.load(patch, size, /*joined=*/false);
      (along_ ? kernel_.fold_along : kernel_.fold_across)(
          reducer, states, {lines.data, lines.pitch, size.width, size.height});
    }
  }

  /// Takes `kJoinedRows` short rows as one line, with a state for each of its elements.
  void fold_joined(Patch patch, TileSize size, std::byte* states) const {
    const void* reducer = kernel_.reducer.get();
    const int64_t lines = size.width / kJoinedRows;
    const int64_t pitch = kJoinedRows * patch.step;
    alignas(kAlignment) std::byte joined[kJoinedRows * kFewOutputs * detail::kMaxStateBytes];
    kernel_.reset(reducer, joined, kJoinedRows * size.height);
    if (lines > 0)
      kernel_.fold_across(reducer, joined, {patch.data, pitch, kJoinedRows * size.height, lines});
    if (const int64_t rest = size.width % kJoinedRows; rest > 0)
      kernel_.fold_across(reducer, joined, {patch.data + lines * pitch, 0, rest * size.height, 1});
    for (int64_t half = kJoinedRows / 2; half > 0; half /= 2)
      kernel_.merge(reducer, joined, joined + half * piece_bytes(), half * size.height);
    kernel_.merge(reducer, states, joined, size.height);
  }

  void merge_pieces(const Group& group, std::byte* states) const {
    for (int64_t left = pieces_; left > 1; left -= left / 2) {
      for (int64_t piece = 0; piece < left / 2; ++piece) {
        kernel_.merge(kernel_.reducer.get(), states + piece * piece_bytes(),
                      states + (left - left / 2 + piece) * piece_bytes(), group.size);
      }
    }
    finish(group, states);
  }

  void finish(const Group& group, const std::byte* states) const {
    const int64_t element = itemsize(kernel_.output);
    const Patch target{walk_.data[0] + group.offsets[0], outputs().strides[0], 0};
    if (target.step == element) {
      return kernel_.finish(kernel_.reducer.get(), states, target.data, group.size);
    }
    alignas(kAlignment) std::byte results[kStateBytes];
    kernel_.finish(kernel_.reducer.get(), states, results, group.size);
    detail::move_patch(element, {results, element, 0}, target, {group.size, 1});
  }

  detail::Walk walk_;
  int reduced_;
  DType stored_;
  detail::ReduceKernel kernel_;
  int64_t task_elements_;

  bool along_ = false;        ///< A tile's lines are terms of one output, and not one term of many.
  bool joins_rows_ = false;   ///< The outputs are the columns of a narrow matrix without gaps.
  bool takes_steps_ = false;  ///< Terms with gaps are read where they lie.
  int64_t tile_terms_ = 0;
  int64_t tile_outputs_ = 0;
  int64_t tiles_per_line_;
  int64_t groups_per_line_;
  int64_t tiles_;  ///< Of each group.
  int64_t groups_;
  int64_t tiles_per_piece_;
  int64_t pieces_;  ///< Of each group.
};

}  // namespace

void reduce_on_cpu(const Context& context, const detail::ReduceJob& job, DType stored,
                   const detail::ReduceKernel& kernel) {
  const Reduction reduction(job, stored, kernel);
  Buffer<std::byte> scratch(context, reduction.scratch_bytes());
  if (context.stream().is_inline()) return reduction.run(scratch.data());
  detail::enqueue(context.stream(),
                  [reduction, memory = scratch.data()] { reduction.run(memory); });
}

}  // namespace skerry::dense
