// Neighbours, samples, segments and curve orders of point clouds.
//
// Points are rows with any number of coordinates, in any real dtype, int32 or int64. Distances are
// Euclidean, and are worked out in float64. Ties go to the lower row. A point that is not finite is
// nobody's neighbour, and has none. All of these ops wait for the stream.
#pragma once

#include <cstdint>
#include <optional>

#include "skerry/base/api.h"
#include "skerry/base/dims.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

inline constexpr int64_t kMaxPointAxes = 4096;

/// Where each batch item's rows start and end: int32 or int64, from 0 to the number of rows. The
/// leading 0 may be left out. Without them there is one item.
struct PointOffsets {
  std::optional<Tensor> points = {};
  std::optional<Tensor> queries = {};
};

/// A row for each query. What it lacks comes last, as -1 and infinity.
struct Neighbours {
  Tensor indices;    ///< int64: rows of the points.
  Tensor distances;  ///< float64 if the points are, and otherwise float32.
};

/// The `k` nearest points in each query's batch item, nearest first.
SKERRY_API Neighbours knn(const Context& context, const Tensor& points, const Tensor& queries,
                          int64_t k, const PointOffsets& offsets = {});

/// Which neighbours come first, and so stay within a limit.
enum class NeighbourOrder : uint8_t { kNearest, kIndex };

/// Up to `limit` of the points that are at most `radius` away.
SKERRY_API Neighbours radius_search(const Context& context, const Tensor& points,
                                    const Tensor& queries, double radius, int64_t limit,
                                    const PointOffsets& offsets = {},
                                    NeighbourOrder order = NeighbourOrder::kNearest);

/// int64: for one batch item after another, its count of rows, each the farthest from those before
/// it. `counts` has one for all items, or one for each. `starts` has each item's first pick,
/// counted from its own first row; by default that is 0. An item that runs out of points gets -1.
SKERRY_API Tensor farthest_points(const Context& context, const Tensor& points, const Dims& counts,
                                  const std::optional<Tensor>& offsets = {},
                                  const Dims& starts = {});

enum class SegmentReduction : uint8_t { kSum, kMean, kMax, kMin };

/// Row i reduces the rows of `values` from offsets[i] up to offsets[i + 1], or is 0 without any.
/// `values` is real, with any axes after its first.
SKERRY_API Tensor segment_reduce(const Context& context, const Tensor& values,
                                 const Tensor& offsets, SegmentReduction reduce);

/// An extreme's gradient goes to the first row that has it.
SKERRY_API Tensor segment_reduce_backward(const Context& context, const Tensor& grad_output,
                                          const Tensor& values, const Tensor& offsets,
                                          SegmentReduction reduce);

/// The transposed curves swap the first two axes.
enum class Curve : uint8_t { kZ, kZTransposed, kHilbert, kHilbertTransposed };

/// int64: each cell's place along a curve that fills a cube of side 2^depth. `coords` is int32 or
/// int64 [N, 3], or [N, 4] with the batch first, which becomes the code's highest bits. By default
/// `depth` is the number of bits in the largest coordinate plus one.
SKERRY_API Tensor serialize(const Context& context, const Tensor& coords, Curve curve,
                            std::optional<int64_t> depth = {});

}  // namespace skerry
