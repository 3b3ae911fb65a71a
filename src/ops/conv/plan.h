// What a `Rulebook` holds. Each platform derives its own layout of the pairs from it.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "ops/conv/geometry.h"
#include "ops/conv/sites.h"
#include "ops/platform.h"
#include "skerry/conv/rulebook.h"

namespace skerry::conv {

struct Box;

/// The input or the output of a layer.
struct Side {
  Tensor coords;  ///< Read-only and packed.
  Dims shape;
  std::shared_ptr<const Sites> sites;
};

/// What a window of listed offsets was built from.
struct Listed {
  std::vector<Dims> offsets;
  Dims stride;
  Tensor taps;  ///< The geometry's.
};

/// The part of a plan that is the same on every platform.
struct Layer {
  /// Whether the outputs are the positions of the window, as in a regular convolution.
  bool out_is_coarse() const { return (geometry.kind == Kind::kTransposed) == inverted; }

  Layer swapped() const { return {geometry, !inverted, kernel_size, out, in, listed}; }

  Geometry geometry;  ///< Of the layer that was built, also in its inverse.
  bool inverted = false;
  Dims kernel_size;
  Side in;
  Side out;  ///< A submanifold layer's shares the input's sites.
  std::shared_ptr<const Listed> listed = {};
};

class Plan : public Layer {
 public:
  explicit Plan(Layer layer) : Layer(std::move(layer)) {}
  virtual ~Plan() = default;

  virtual Pairs pairs(const Context& context) const = 0;

  virtual int64_t multiplied_pairs(const Context& /*context*/) const { return num_pairs; }

  /// The same pairs, with the sides swapped. It is built as `find_pairs` builds.
  virtual std::shared_ptr<const Plan> inverse(const Context& context) const;

  int64_t num_pairs = 0;
};

// The keys of the output sites of a regular or transposed layer, in any order. They may repeat, and
// `kNone` is ignored. Throws past `kMaxRows` keys. The stream is idle, and on the CPU inline.
Buffer<uint64_t> reached_keys(OnCpu, const Context&, std::string_view op, const Geometry&,
                              const Sites& in);
Buffer<uint64_t> reached_keys(OnCuda, const Context&, std::string_view op, const Geometry&,
                              const Sites& in);

// Finds the pairs between the two sides. Every output row has the pairs of its site. They read the
// lowest-numbered input row of a site, or the row itself at a submanifold centre. The caller waits
// for the stream afterwards.
std::shared_ptr<const Plan> make_plan(OnCpu, const Context&, Layer layer);
std::shared_ptr<const Plan> make_plan(OnCuda, const Context&, Layer layer);

/// The context in which plans are built. On the CPU that is the calling thread, so that the plan's
/// memory belongs to no stream. The functions below take such a context.
Context building_context(const Context& context);

/// `make_plan` on the context's platform.
std::shared_ptr<const Plan> find_pairs(const Context& context, Layer layer);

/// The layer of `Rulebook::between`, from packed coordinates, which it keeps. Waits, unless they
/// are padded and come with the boxes that they lie in.
Layer listed_layer(std::string_view op, const Context& context, const Tensor& fine,
                   const Tensor& coarse, const std::vector<Dims>& offsets, const Dims& stride,
                   const Box* fine_box = nullptr, const Box* coarse_box = nullptr);

/// The output side of a regular or transposed layer. Waits, unless `in` is padded, which needs
/// `room`.
Side reached_side(std::string_view op, const Context& context, const Geometry& geometry,
                  const Side& in, const Room& room = {});

/// `distinct_sites` as a side, with the batches and the coordinates' dtype of `like`.
Side distinct_side(std::string_view op, const Context& context, Buffer<uint64_t> keys,
                   const Grid& grid, const Side& like, const Room& room = {});

}  // namespace skerry::conv
