// The plan of a sparse convolution: which input row meets which output row at each kernel offset.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

#include "skerry/base/api.h"
#include "skerry/base/dims.h"
#include "skerry/runtime/context.h"
#include "skerry/tensor.h"

namespace skerry {

namespace conv {
class Plan;
}

inline constexpr int kMaxSpatialAxes = 4;
inline constexpr int kMaxListedAxes = 7;  ///< On a grid that has no edge.
inline constexpr int64_t kMaxKernelVolume = 32768;

/// The most sites, points or indexed rows. It is also the largest stride, padding and dilation.
inline constexpr int64_t kMaxRows = INT32_MAX;

/// One number for every spatial axis, or one for each.
struct PerAxis {
  PerAxis(int64_t all) : values{all} {}
  PerAxis(std::initializer_list<int64_t> each) : values(each) {}
  PerAxis(Dims each) : values(std::move(each)) {}

  Dims values;
};

/// What to do when rows repeat a coordinate.
enum class Duplicates : uint8_t {
  /// The lowest-numbered row stands for the site, except that a submanifold centre tap reads the
  /// row itself. Submanifold and inverse layers still give every row an output.
  kAllow,
  kRaise,
};

/// A rulebook's pairs, grouped by kernel offset (row-major).
struct Pairs {
  Tensor starts;    ///< int64 [kernel volume + 1]: offset q has the pairs from starts[q] on.
  Tensor in_rows;   ///< int32 [pairs]
  Tensor out_rows;  ///< int32 [pairs]: distinct within an offset, and in the order of their sites.
};

/// Immutable and cheap to copy; any thread and any stream of its device may use it.
///
/// `coords` is int32 or int64 [sites, 1 + axes], batch first, and `shape` is the spatial shape.
/// batch × volume must be under 2^63. Building checks and copies the coordinates, and waits for
/// the context's stream.
class SKERRY_API Rulebook {
 public:
  /// The outputs are the input's rows, in their order. Kernel sizes are odd.
  static Rulebook submanifold(const Context& context, const Tensor& coords, const Dims& shape,
                              const PerAxis& kernel_size, const PerAxis& dilation = 1,
                              Duplicates duplicates = Duplicates::kAllow);

  /// Input i meets output o at offset q if i = o × stride - padding + q × dilation. The outputs are
  /// the sites with a pair, in ascending order.
  static Rulebook regular(const Context& context, const Tensor& coords, const Dims& shape,
                          const PerAxis& kernel_size, const PerAxis& stride = 1,
                          const PerAxis& padding = 0, const PerAxis& dilation = 1,
                          Duplicates duplicates = Duplicates::kAllow);

  /// The same with o = i × stride - padding + q × dilation, as in a dense transposed convolution.
  static Rulebook transposed(const Context& context, const Tensor& coords, const Dims& shape,
                             const PerAxis& kernel_size, const PerAxis& stride = 1,
                             const PerAxis& padding = 0, const PerAxis& dilation = 1,
                             const PerAxis& output_padding = 0,
                             Duplicates duplicates = Duplicates::kAllow);

  /// Between given sites, on a grid that has no edge: coordinates may be negative, as
  /// skerry/conv/sites.h says. Input i meets output o at offset q if i = o × stride + offsets[q].
  /// `kernel_size()` is the number of offsets, and the shapes are empty. If rows repeat a
  /// coordinate, the lowest-numbered input stands for the site.
  static Rulebook between(const Context& context, const Tensor& in_coords, const Tensor& out_coords,
                          const std::vector<Dims>& offsets, const PerAxis& stride = 1);

  /// The same pairs with the roles swapped, which restores this rulebook's input rows and shape.
  Rulebook inverse(const Context& context) const;

  // Declaring these leaves no move, so that a handle is never empty.
  Rulebook(const Rulebook&) = default;
  Rulebook& operator=(const Rulebook&) = default;

  Device& device() const;
  const Dims& kernel_size() const;
  const Dims& in_shape() const;
  const Dims& out_shape() const;

  /// Read-only, in the dtype of `coords`.
  const Tensor& in_coords() const;
  const Tensor& out_coords() const;

  int64_t num_inputs() const { return in_coords().shape()[0]; }
  int64_t num_outputs() const { return out_coords().shape()[0]; }
  int64_t num_pairs() const;

  /// How many pairs a forward convolution multiplies. On a GPU those include absent neighbours,
  /// and the call waits for the stream.
  int64_t multiplied_pairs(const Context& context) const;

  /// Read-only.
  Pairs pairs(const Context& context) const;

  /// For kernels.
  const std::shared_ptr<const conv::Plan>& plan() const { return plan_; }

 private:
  explicit Rulebook(std::shared_ptr<const conv::Plan> plan) : plan_(std::move(plan)) {}

  std::shared_ptr<const conv::Plan> plan_;
};

}  // namespace skerry
