// How far a graph sees, and by what shifts its sites move as one. Tiles need both.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "skerry/base/dims.h"

namespace skerry::nn {

struct Graph;

/// The input's cells per cell of a set of sites, in lowest terms.
struct Pitch {
  bool operator==(const Pitch&) const = default;
  double value() const { return static_cast<double>(cells) / static_cast<double>(per); }

  int64_t cells = 1;
  int64_t per = 1;
};

/// In the input's cells, relative to a row's own cell times its pitch.
struct Span {
  /// That of whole steps along `axis`, each `unit` long.
  static Span of(std::span<const Dims> offsets, int axis, double unit);

  Span operator+(const Span& other) const { return {low + other.low, high + other.high}; }
  Span operator-() const { return {-high, -low}; }

  /// The smallest that holds both.
  Span operator|(const Span& other) const;

  double low = 0;
  double high = 0;
};

/// Of a step's results, along one axis. Rows also depend on whatever their sites depend on, which
/// an op need not add.
struct Reach {
  Span span;           ///< The input on which a row, or the existence of a site, depends.
  Pitch pitch = {};    ///< Of sites.
  Span partners = {};  ///< Of pairs and indices: where the rows lie that they name for a row.
  int64_t period = 1;  ///< Of sites that are rounded: the shift that they follow.
  std::string obstacle = {};  ///< Why no span bounds it, if none does.
};

/// Every error is a `ValueError` that says why the network depends on where a scan lies.
struct ReachQuery {
  const Reach& operator[](size_t operand) const { return operands[operand]; }

  /// For a step whose rows depend on the same rows of its operands.
  Reach row_wise() const;

  /// For a step that reads the rows of one operand that pairs or an index name, and then any
  /// others as `row_wise`.
  Reach through(size_t rows, size_t link) const;

  /// For sites that are those of all operands together.
  Reach joined() const;

  /// `pitch` times `cells` over `per`.
  Pitch scaled(const Pitch& pitch, int64_t cells, int64_t per) const;

  /// Throws unless `coarse` is `stride` times `fine`.
  void check_stride(const Pitch& fine, const Pitch& coarse, int64_t stride) const;

  std::string_view op;
  std::string_view step;
  int axis;
  std::vector<Reach> operands;
};

struct Locality {
  Dims reach;
  Dims stride;
  std::string obstacle;  ///< Why the network cannot be tiled, if it cannot.
};

/// All of the graph's steps must be in use.
Locality find_locality(std::string_view op, const Graph& graph, int axes);

}  // namespace skerry::nn
