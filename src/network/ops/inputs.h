// What a graph takes from its caller.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "network/graph/graph.h"

namespace skerry::nn {

/// An op that reads one of the caller's tensors.
class Input {
 public:
  explicit Input(Attributes& attributes) : name(attributes.text("input")) {}

  const std::string name;

 protected:
  ~Input() = default;
};

struct Signature {
  struct Entry {
    InputInfo info;
    std::string rows_of;  ///< The input that says how many rows it has. Sites have none.
  };

  std::vector<Entry> entries = {};
  ValueId domain = 0;  ///< What "features" is on.
  int64_t in_channels = 0;
  Dims shape = {};              ///< As `Network::shape` gives it.
  bool follows_coords = false;  ///< Whether each run finds its own grid, unless it is given one.
  Dims margin = {};  ///< What it then adds to the largest coordinates, if that is its rule.
};

/// Throws unless the graph has "features", with a row for each of "coords".
Signature signature_of(const Graph& graph);

void check_input(std::string_view op, const Context& context, const Signature& signature,
                 const NetworkInput& input);

/// `name` is one of the signature's, and the input has been checked.
const Tensor& argument(const NetworkInput& input, const std::string& name);

/// Nothing if it is absent or all zeros, which both ask for the network's own.
std::optional<Dims> chosen_shape(const std::optional<Dims>& shape);

}  // namespace skerry::nn
