// Each pass is a function from a graph to one with the same outputs. None reads a tensor's
// elements.
#pragma once

#include <array>
#include <string_view>

#include "network/graph/graph.h"

namespace skerry::nn {

/// Leaves out the steps that no output needs, but for the inputs.
Graph drop_unused(const Graph& graph);

/// Keeps one of each group of equal steps that make sites, pairs or indices.
Graph share_rulebooks(const Graph& graph);

/// Evaluates steps on a map, or on sites, only at the targets of a `rows_at` if nothing else reads
/// them.
Graph evaluate_where_read(const Graph& graph);

/// Joins each affine step or batch norm with the step before it, where nothing else reads that.
Graph fold_affines(const Graph& graph);

/// The same for residual sums, activations and `quantize`.
Graph fuse_chains(const Graph& graph);

/// Turns codes into real features for the steps and outputs that take no codes.
Graph decode_codes(const Graph& graph);

/// Finds sites as early as possible, so that features can be planned together, and pairs just
/// before they are first used, so that few rulebooks are alive at once.
Graph schedule(const Graph& graph);

struct Pass {
  std::string_view name;
  Graph (*apply)(const Graph&);
};

/// From a graph whose steps are all in use to the one that runs.
inline constexpr auto kPasses = std::to_array<Pass>({{"share rulebooks", share_rulebooks},
                                                     {"evaluate where read", evaluate_where_read},
                                                     {"share their rulebooks", share_rulebooks},
                                                     {"fold affines", fold_affines},
                                                     {"fuse chains", fuse_chains},
                                                     {"decode codes", decode_codes},
                                                     {"schedule", schedule}});

}  // namespace skerry::nn
