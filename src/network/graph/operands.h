// The types of a step's operands, as its op checks them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/check.h"
#include "network/graph/attributes.h"
#include "network/graph/type.h"

namespace skerry::nn {

struct Graph;
struct Node;

/// Every error is a `ValueError` that names the step.
class Operands {
 public:
  Operands(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  size_t size() const;
  void check_count(size_t least, size_t most) const;
  void check_count(size_t count) const { check_count(count, count); }

  ValueId id(size_t operand) const;

  /// For a result's type that refers to another result.
  ValueId result(size_t number) const;

  // Each throws unless the operand is there, and is of that kind.
  const SitesType& sites(size_t operand) const;
  const ListType& list(size_t operand) const;
  const MapType& map(size_t operand) const;
  const PairsType& pairs(size_t operand) const;
  const DenseType& dense(size_t operand) const;
  const RowsType& rows(size_t operand) const;      ///< Of any dtype.
  const RowsType& features(size_t operand) const;  ///< Real, or codes.

  /// What rows are on.
  const SitesType& sites_of(size_t operand) const;

  /// The shape of the map, or of the sites with an edge, that rows are on.
  Dims grid_under(size_t operand) const;

  /// That of an index.
  ValueId target(size_t operand) const;

  /// The step that gives it.
  const Node& maker_of(size_t operand) const;
  Operands of_maker(size_t operand) const { return {graph_, maker_of(operand)}; }

  /// Any value of the graph so far.
  const Type& type_of(ValueId value) const;

  /// Throws unless the operand has a row for each site or entry of `domain`.
  void check_on(size_t operand, ValueId domain) const;

  void check_shape(const TensorInfo& tensor, const Dims& shape) const;
  void check_vector(const std::optional<TensorInfo>& tensor, int64_t size) const;

  /// Throws unless an attribute has an entry for each of `axes`.
  void check_axes(std::string_view name, const Dims& values, size_t axes) const;

  /// The grid that takes the place of the inputs' own, if the graph is typed for one.
  const std::optional<Dims>& given_shape() const;

  std::string where() const;

  template <class... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) const {
    skerry::fail(where(), format, std::forward<Args>(args)...);
  }

 private:
  template <class Kind>
  const Kind& as(size_t operand, std::string_view kind) const;

  [[noreturn]] void refuse(size_t operand, std::string_view kind) const;

  const Graph& graph_;
  const Node& node_;
};

}  // namespace skerry::nn
