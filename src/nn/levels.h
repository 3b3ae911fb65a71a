// The sites and rulebooks of one run. Every set of sites is in the order of its keys, so that the
// rows of a tile are neighbours in memory too.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "nn/padding.h"
#include "nn/program.h"
#include "ops/conv/plan.h"

namespace skerry::nn {

class Levels {
 public:
  /// Checks and orders the input's sites. Waits for the stream. With a `capacity` the sets are
  /// padded, and nothing here waits.
  Levels(const Context& context, const Graph& graph, const Tensor& coords, const Dims& shape,
         std::optional<int64_t> batch_size, const Capacity* capacity);

  /// Finds the sites of a set from those of its sources. Waits.
  void find_sites(int set);

  const conv::Side& operator[](int set) const { return sides_[set]; }
  int64_t rows(int set) const { return sides_[set].coords.shape()[0]; }
  int64_t batch_size() const { return batch_size_; }

  /// The caller's row for each of the input's, or null if they are the same.
  const int32_t* order() const { return order_.data(); }

  /// int32: for each row of `set`, the row of its batch in the set `batches`. Padding gets
  /// `for_padding`. Waits.
  Tensor batch_rows(int set, int batches, int32_t for_padding) const;

  /// For a rule that is not an inverse.
  std::shared_ptr<const conv::Plan> find_pairs(const Rule& rule) const;

 private:
  void pad_input(int64_t batches);
  void derive(int set, const SiteRule& rule);

  const Context& context_;
  const Graph& graph_;
  const Capacity* capacity_;
  std::vector<conv::Side> sides_;
  std::vector<conv::Box> boxes_;  // Of each set, if they are padded.
  Buffer<int32_t> order_;
  int64_t batch_size_ = 0;
};

}  // namespace skerry::nn
