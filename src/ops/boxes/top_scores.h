// The best scores of each batch item among those of a detector's head.
#pragma once

#include <cmath>
#include <cstdint>

#include "ops/platform.h"
#include "ops/primitives.h"

namespace skerry::boxes {

/// A head's scores. Each cell has a row of `anchors` × `classes` values. An *entry* is one value's
/// place, as `cell * channels() + anchor * classes + class`, and it fits an int32.
struct ScoreView {
  SKERRY_HOST_DEVICE int64_t channels() const { return anchors * classes; }

  /// `item * area + y * width + x`, or `kNone` for padding and for a repeat of a site.
  SKERRY_HOST_DEVICE uint64_t key_of(int64_t cell) const {
    if (keys == nullptr) return cell;
    return cell > 0 && keys[cell] == keys[cell - 1] ? kNone : keys[cell];
  }

  /// Null if a queued run had no room for its row.
  SKERRY_HOST_DEVICE const float* row_of(int64_t cell) const {
    const int64_t row = cell_rows != nullptr ? cell_rows[cell] : cell;
    return row >= 0 && row < rows ? values + row * stride : nullptr;
  }

  /// It never falls as the value rises.
  SKERRY_HOST_DEVICE float score_of(float value) const {
    return are_logits ? static_cast<float>(1 / (1 + std::exp(-static_cast<double>(value)))) : value;
  }

  const float* values;
  int64_t rows;
  int64_t stride;
  int64_t anchors;
  int64_t classes;
  bool are_logits;

  int64_t cells;
  int64_t area;                        ///< The cells of one item's grid.
  const int32_t* cell_rows = nullptr;  ///< Of a map. Sites are rows.
  const uint64_t* keys = nullptr;      ///< Of sites, ascending. A map has every key.
  const int32_t* order = nullptr;      ///< The model's row of each site, if it is another.
};

/// NaN if any is.
SKERRY_HOST_DEVICE inline float largest_of(const float* values, int64_t count) {
  float largest = values[0];
  for (int64_t i = 1; i < count; ++i) {
    if (values[i] > largest || std::isnan(values[i])) largest = values[i];
  }
  return largest;
}

struct TopScores {
  /// The classes among which an anchor's best score stands for it.
  SKERRY_HOST_DEVICE int64_t pooled() const { return is_per_class ? 1 : scores.classes; }

  ScoreView scores;
  int64_t batch_size;
  int64_t count;  ///< The most for each item, or for each class of each item.
  double min_score;
  bool is_per_class;
  bool is_anchor_major;  ///< Whether equal scores go by anchor and then cell, or the other way.
};

/// Entries by item, by class if each has its own, and then best first. Otherwise an entry is that
/// of its anchor's first class. Any -1 among them stands for nothing. A GPU never waits.
Buffer<int32_t> top_scores(const Context& context, const TopScores& job);

/// The stream must be inline.
Buffer<int32_t> top_scores(OnCpu, const Context& context, const TopScores& job);

}  // namespace skerry::boxes
