#include "network/graph/graph.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/math.h"
#include "tensor/layout.h"

namespace skerry::nn {

std::string place_of(std::string_view source, std::string_view step) {
  return fmt::format("{}: step '{}'", source, step);
}

Dims grid_of(const Type& type) {
  if (const auto* sites = std::get_if<SitesType>(&type)) return sites->shape;
  if (const auto* map = std::get_if<MapType>(&type)) return map->shape;
  return {};
}

Dims sizes_of(std::string_view op, const DenseType& type, std::optional<int64_t> batch_size,
              const Dims& shape) {
  Dims sizes;
  for (const Extent& extent : type.extents) {
    Dims factors{extent.factor};
    if ((extent.sizes & 1) != 0) factors.push_back(batch_size.value_or(-1));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if ((extent.sizes >> (axis + 1) & 1) != 0) factors.push_back(shape[axis]);
    }
    const auto size = checked_product(factors);
    if (!size) fail<MemoryError>(op, "a dense output would have 2^63 elements or more");
    sizes.push_back(std::ranges::min(factors) < 0 ? -1 : *size);
  }
  return sizes;
}

Node Node::make(std::string name, std::string op, Json attributes, const TensorSource& tensors) {
  const auto kept = std::make_shared<const Json>(std::move(attributes));
  Attributes fields(*kept, place_of(tensors.name, name), op, tensors);
  const MakeOp make = find_op(op);
  if (make == nullptr) fail(fields.where, "its op '{}' is unknown", op);
  std::shared_ptr<const Op> made = make(fields);
  fields.finish();
  const int64_t weights =
      fields.has("weight") ? checked_product(fields.tensor("weight", true).shape).value_or(0) : 0;
  return {std::move(name), std::move(op), std::move(made), kept, {}, {}, weights};
}

const Node& Graph::add(Node node, std::span<const std::string> result_names) {
  const Operands operands(*this, node);
  Types types = node.op->result_types(operands);
  if (types.size() != result_names.size())
    operands.fail("{} has {} results, got {} names", node.label, types.size(), result_names.size());
  node.results.clear();
  for (size_t i = 0; i < types.size(); ++i) {
    const auto* rows = std::get_if<RowsType>(&types[i]);
    if (rows != nullptr && (rows->channels < 1 || rows->channels > kMaxNetworkChannels)) {
      operands.fail("it has {} channels, and the limits are 1 and {}", rows->channels,
                    kMaxNetworkChannels);
    }
    node.results.push_back(static_cast<ValueId>(values.size()));
    values.push_back({result_names[i], std::move(types[i]), static_cast<int>(nodes.size())});
  }
  return nodes.emplace_back(std::move(node));
}

void Graph::add_output(GraphOutput output) {
  const std::string where = fmt::format("{}: output '{}'", source, output.name);
  const auto* rows = type_if<RowsType>(output.value);
  // An index names rows in an order that the caller never sees.
  const bool fits = output.kind == OutputKind::kDense
                        ? is<DenseType>(output.value)
                        : rows != nullptr && rows->dtype != DType::kInt32 &&
                              (output.kind == OutputKind::kRows || is<SitesType>(rows->on));
  if (!fits) fail(where, "its kind does not fit '{}'", values[output.value].name);
  if (output.row_shape &&
      (output.kind != OutputKind::kRows || std::ssize(*output.row_shape) >= kMaxRank ||
       checked_product(*output.row_shape) != rows->channels)) {
    fail(where, "its rows cannot have the shape {}", *output.row_shape);
  }
  if (std::ranges::count(outputs, output.name, &GraphOutput::name) > 0)
    fail(where, "an earlier output has that name");
  outputs.push_back(std::move(output));
}

ValueId Graph::domain_of(ValueId value) const {
  const auto* rows = type_if<RowsType>(value);
  return rows != nullptr ? rows->on : std::get<DenseType>(values[value].type).on;
}

std::vector<int> Graph::count_readers() const {
  std::vector<int> counts(values.size());
  for (const Node& node : nodes) {
    for (const ValueId input : node.inputs) ++counts[input];
  }
  for (const GraphOutput& output : outputs) ++counts[output.value];
  return counts;
}

ValueId Draft::new_value(std::string name) {
  new_names_.push_back(std::move(name));
  return static_cast<ValueId>(earlier_.values.size() + new_names_.size() - 1);
}

Graph Draft::finish(std::string source, std::optional<Dims> given_shape) const {
  Graph graph{std::move(source), earlier_.dtype, earlier_.error, std::move(given_shape),
              earlier_.faintest};
  const auto old_count = static_cast<ValueId>(earlier_.values.size());
  std::vector<ValueId> numbers(old_count + new_names_.size(), -1);
  for (const Node& given : nodes) {
    Node node = given;
    for (ValueId& input : node.inputs) input = numbers[input];
    std::vector<std::string> names;
    for (const ValueId result : given.results) {
      numbers[result] = static_cast<ValueId>(graph.values.size() + names.size());
      names.push_back(result < old_count ? earlier_.values[result].name
                                         : new_names_[result - old_count]);
    }
    graph.add(std::move(node), names);
  }
  for (GraphOutput output : outputs) {
    output.value = numbers[output.value];
    graph.add_output(std::move(output));
  }
  return graph;
}

}  // namespace skerry::nn
