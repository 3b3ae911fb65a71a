#include "network/graph/operands.h"

#include "network/graph/graph.h"

namespace skerry::nn {

size_t Operands::size() const { return node_.inputs.size(); }

void Operands::check_count(size_t least, size_t most) const {
  if (size() < least || size() > most) fail("{} cannot take {} inputs", node_.label, size());
}

ValueId Operands::id(size_t operand) const {
  check_count(operand + 1, SIZE_MAX);
  return node_.inputs[operand];
}

ValueId Operands::result(size_t number) const {
  return static_cast<ValueId>(graph_.values.size() + number);
}

const Type& Operands::type_of(ValueId value) const { return graph_.values[value].type; }

const Node& Operands::maker_of(size_t operand) const {
  return graph_.nodes[graph_.values[id(operand)].node];
}

void Operands::refuse(size_t operand, std::string_view kind) const {
  fail("{} cannot take '{}' as its input {}, which must be {}", node_.label,
       graph_.values[id(operand)].name, operand, kind);
}

template <class Kind>
const Kind& Operands::as(size_t operand, std::string_view kind) const {
  const auto* type = std::get_if<Kind>(&type_of(id(operand)));
  if (type == nullptr) refuse(operand, kind);
  return *type;
}

const SitesType& Operands::sites(size_t operand) const { return as<SitesType>(operand, "sites"); }
const ListType& Operands::list(size_t operand) const { return as<ListType>(operand, "a length"); }
const MapType& Operands::map(size_t operand) const { return as<MapType>(operand, "a map"); }
const PairsType& Operands::pairs(size_t operand) const { return as<PairsType>(operand, "pairs"); }
const DenseType& Operands::dense(size_t operand) const { return as<DenseType>(operand, "dense"); }
const RowsType& Operands::rows(size_t operand) const { return as<RowsType>(operand, "rows"); }

const RowsType& Operands::features(size_t operand) const {
  if (!rows(operand).is_real()) refuse(operand, "features");
  return rows(operand);
}

const SitesType& Operands::sites_of(size_t operand) const {
  const auto* type = std::get_if<SitesType>(&type_of(rows(operand).on));
  if (type == nullptr) refuse(operand, "on sites");
  return *type;
}

Dims Operands::grid_under(size_t operand) const {
  Dims shape = grid_of(type_of(rows(operand).on));
  if (shape.empty() || shape[0] == 0) refuse(operand, "on a grid with an edge");
  return shape;
}

ValueId Operands::target(size_t operand) const {
  const std::optional<ValueId>& found = rows(operand).target;
  if (!found) refuse(operand, "an index");
  return *found;
}

void Operands::check_on(size_t operand, ValueId domain) const {
  if (rows(operand).on == domain) return;
  fail("'{}' is on '{}', and must be on '{}': those are different sites",
       graph_.values[id(operand)].name, graph_.values[rows(operand).on].name,
       graph_.values[domain].name);
}

void Operands::check_shape(const TensorInfo& tensor, const Dims& shape) const {
  if (tensor.shape != shape)
    fail("'{}' must have shape {}, got {}", tensor.name, shape, tensor.shape);
}

void Operands::check_vector(const std::optional<TensorInfo>& tensor, int64_t size) const {
  if (tensor) check_shape(*tensor, {size});
}

void Operands::check_axes(std::string_view name, const Dims& values, size_t axes) const {
  if (values.size() != axes) fail("'{}' must have {} entries, got {}", name, axes, values);
}

const std::optional<Dims>& Operands::given_shape() const { return graph_.given_shape; }

std::string Operands::where() const { return place_of(graph_.source, node_.name); }

}  // namespace skerry::nn
