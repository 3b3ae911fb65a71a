// The work on single elements that a kernel does on its way, and how steps are fused into it.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "network/graph/op.h"
#include "network/ops/affine.h"
#include "ops/conv/kernels.h"
#include "ops/rowwise/kernels.h"

namespace skerry::nn {

/// An `Affine` by the names of its tensors.
struct AffineTensors {
  void check(const Operands& operands, int64_t channels) const;
  Affine read(const Setup& setup) const;

  std::optional<TensorInfo> scale = {};
  std::optional<TensorInfo> shift = {};

  // Of a batch norm, whose weight and bias are the two above.
  std::optional<TensorInfo> mean = {};
  std::optional<TensorInfo> variance = {};
  double epsilon = 0;
};

struct Quantize {
  TensorInfo scale;
  bool is_signed;
};

/// In this order. A binary function's second operand is the step's last.
struct Stages {
  bool is_empty() const { return is_affine() && affines.empty(); }
  bool is_affine() const { return function == rowwise::Function::kIdentity && !relu && !quantize; }
  bool is_binary() const { return rowwise::is_binary(function); }

  /// Nothing if a stage of `next` would come before one of these.
  std::optional<Stages> then(const Stages& next) const;

  /// Checks the tensors' shapes.
  RowsType result_type(const Operands& operands, ValueId on, int64_t channels) const;

  std::vector<AffineTensors> affines = {};
  rowwise::Function function = rowwise::Function::kIdentity;
  double a = 0;  ///< The function's parameters.
  double b = 0;
  bool relu = false;
  std::optional<Quantize> quantize = {};
};

/// An op into which the steps after it can be fused.
class Staged : public Op {
 public:
  /// Null if its kernel cannot do that. `is_narrow` says that a second operand has one channel for
  /// all.
  virtual std::shared_ptr<const Op> followed_by(const Stages& next, bool is_narrow) const = 0;
};

/// `Stages` on the device, with their vectors folded.
class DeviceStages {
 public:
  /// `first` comes before them, and `y_scale` multiplies the second operand.
  DeviceStages(const Setup& setup, const Stages& stages, int64_t channels, const Affine& first,
               const Affine::Values& y_scale = {});

  /// For the kernel of a product or a pool.
  conv::Epilogue epilogue(std::optional<Tensor> residual) const;

  void map(const Context& context, const rowwise::RowsView& x, const rowwise::RowsView& y,
           const Tensor& out, const rowwise::MapOverflows& overflows = {}) const;

  /// The same after a layer norm of whole rows, where a `MapJob` can have one.
  void map_standardised(const Context& context, double epsilon, const Tensor& x,
                        const rowwise::RowsView& y, const Tensor& out,
                        const rowwise::MapOverflows& overflows) const;

  /// From a float32 part into `out`, in the calling thread.
  void map_part(const conv::RealPart& part, const Tensor& out) const;

  /// In place on a part of `out`, in the calling thread.
  void map_part(const Tensor& out, int64_t row, int64_t rows, int64_t column,
                int64_t columns) const;

  /// What each channel is multiplied by, or nothing.
  const Affine::Values& scales() const { return scales_; }

 private:
  template <class Sum>
  rowwise::MapJob<Sum> job(const rowwise::RowsView& x, const rowwise::RowsView& y,
                           const Tensor& out) const;

  DType sum_dtype_;
  Stages stages_;
  Affine::Values scales_;
  std::optional<Tensor> affine_;  // [2, channels]: the scales, then the shifts.
  std::optional<Tensor> y_scale_;
  std::optional<Tensor> out_factor_;
};

}  // namespace skerry::nn
