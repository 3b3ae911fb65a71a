// The part of a graph's JSON that says where steps are: windows, and sets of sites.
#pragma once

#include <map>
#include <string>

#include "nn/graph.h"
#include "nn/json_fields.h"

namespace skerry::nn {

/// Adds to a graph whose input has been read. Equal sets of sites get one number.
class SiteParser {
 public:
  explicit SiteParser(Graph& graph) : graph_(graph) {}

  /// An entry of "sites".
  void add_named(JsonFields fields);

  // Each moves `step` from its input's sites to its own.
  void read_window(JsonFields& outer, Step& step);
  void read_broadcast(JsonFields& fields, Step& step) const;
  void move_to_batches(Step& step);
  void move_to_union(const JsonFields& fields, Step& step);

 private:
  int add(const SiteSet& sites, const std::string& name);
  int find(const JsonFields& fields, const std::string& name) const;
  std::vector<Dims> read_offsets(JsonFields& fields) const;
  void read_listed(JsonFields& fields, WindowKind kind, Step& step) const;

  Graph& graph_;
  std::map<SiteSet, int> numbers_;
  std::map<std::string, int> named_{{"input", 0}};
};

}  // namespace skerry::nn
