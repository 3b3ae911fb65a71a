// Products that walk a pattern's lists with the gather engine. They run as ops/gather/work.h says.
#pragma once

#include <cstdint>
#include <string_view>

#include "ops/attention/kernels.h"
#include "ops/gather/work.h"

namespace skerry::attention {

/// For an entry with the value v, let a be the vector of its line and b that of its neighbour.
enum class ListOp : uint8_t {
  // These give a vector for each line.
  kSum,         ///< Σ v b
  kPeak,        ///< max v b, or 0 without entries.
  kPeakShares,  ///< a over the number of entries for which v b is the line's peak.
  kPeakSums,    ///< Σ v × the neighbour's shares, wherever v a is the neighbour's peak.
  kLeakySums,   ///< weight × s, with s = Σ v leaky'(a + b). It also writes a × s to `shares`.

  // These give a number for each entry.
  kDots,       ///< a·b
  kPeakDots,   ///< b·shares, wherever v b is the line's peak.
  kLeakyDots,  ///< weight·leaky(a + b)
};

struct ListProduct {
  DType dtype;
  Slices slices;
  int64_t width;
  Vectors by_line = {};
  Vectors by_neighbour = {};
  PerEntry values = {};
  Vectors out = {};          ///< Vectors, or sums for each entry.
  bool out_is_wide = false;  ///< Whether those vectors are sums.
  Vectors peaks = {};        ///< Sums, for each row of the matrix.
  Vectors shares = {};       ///< Sums.
  Vectors weight = {};       ///< One vector.
  double slope = 0;
};

/// An item is a run of lines in one slice or, in the launch before, one piece of a hub.
struct ListWalk {
  ListProduct product;
  Layout layout;
  int64_t run;
  bool heads_are_within_rows;  ///< Then neighbouring items are the slices of one run.
  bool is_in_order;            ///< Whether each entry's number is its place in the lists.
  bool takes_pieces;
  void* pieces;  ///< Sums: [slices, most_pieces, width].
};

template <ListOp kOp>
struct ListJob : ListWalk {};

/// Calls `visitor(job)` with the `ListJob` of `op`, if that is one of `kOps`.
template <ListOp... kOps, class Visitor>
void visit_list_job(ListOp op, const ListWalk& walk, Visitor visitor) {
  ((op == kOps ? visitor(ListJob<kOps>{walk}) : void()), ...);
}

/// On a GPU `kSum` and `kDots` are in cuda/products.cu, which needs no lists for a tile.
void launch(OnCpu, const Context&, const gather::Work&, ListOp, const ListWalk&);
void launch(OnCuda, const Context&, const gather::Work&, ListOp, const ListWalk&);

void walk_lists(std::string_view name, const Context&, const Plan&, Lines, ListOp,
                const ListProduct&);

}  // namespace skerry::attention
