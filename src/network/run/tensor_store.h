// A network's tensors. Weights are kept packed only, since a second copy would double its memory.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "network/graph/attributes.h"
#include "ops/conv/packed.h"

namespace skerry::nn {

class TensorStore {
 public:
  /// Real weights are rounded to `precision`.
  explicit TensorStore(DType precision) : precision_(precision) {}

  /// Fills the store with what ops ask for. Any thread may call it.
  class Loader {
   public:
    Loader(TensorStore& store, const Context& context, const TensorSource& source)
        : store_(store), context_(context), source_(source) {}

    /// All of a tensor that is small, or is no weight of a product.
    std::vector<double> values(const std::string& name);

    /// The same on the device. Throws if `dtype` cannot hold it.
    Tensor table(const std::string& name, DType dtype);

    /// Packed for `features`. Throws if the precision cannot hold it. `scales` are what its
    /// columns are multiplied by, if anything.
    std::shared_ptr<const conv::Packed> weight(const std::string& name, DType features,
                                               std::span<const double> scales);

   private:
    Tensor as_stored(const std::string& name);

    TensorStore& store_;
    const Context& context_;
    const TensorSource& source_;
    std::mutex mutex_;
  };

  /// All of them, as a file holds them, on the CPU.
  std::map<std::string, Tensor> unpack() const;

 private:
  struct Weight {
    std::mutex mutex;
    std::shared_ptr<const conv::Packed> packed;
  };

  DType precision_;
  std::map<std::pair<std::string, DType>, Weight> weights_;  // By the dtype of their features too.
  std::map<std::string, Tensor> others_;                     // As stored, on the CPU.
};

}  // namespace skerry::nn
