// Version 1 had one input, and no values but features: a step named its window, and its sites
// followed from that. The upgrade writes those sites and pairs out as steps. Their ops then check
// the fields.
#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "network/format/graph_json.h"

namespace skerry::nn {
namespace {

using Names = std::vector<std::string>;

class Upgrade {
 public:
  explicit Upgrade(const std::string& source) : source_(source) {}

  Json of(const Json& old) {
    JsonFields top(old, source_ + ": the graph is damaged");
    const Json& steps = limited(top, "steps", "steps");
    for (const Json& step : steps) {
      if (step.contains("name") && step["name"].is_string())
        taken_.insert(step["name"].get<std::string>());
    }
    Json graph{{"version", 2}, {"dtype", add_input(top.any("input"))}};
    if (top.has("sites")) {
      for (const Json& sites : limited(top, "sites", "sets of sites")) add_named_sites(sites);
    }
    for (const Json& step : steps) add_step(step);
    graph["steps"] = std::move(steps_);
    graph["outputs"] = Json::array();
    for (const Json& output : top.list("outputs")) {
      JsonFields fields(output, source_ + ": an output");
      graph["outputs"].push_back({{"name", fields.text("name")},
                                  {"value", fields.text("step")},
                                  {"kind", fields.text("kind")}});
      fields.finish();
    }
    if (top.has("error")) graph["error"] = top.number("error");
    top.finish();
    return graph;
  }

 private:
  const Json& limited(JsonFields& fields, const char* key, std::string_view what) const {
    const Json& list = fields.list(key);
    if (std::ssize(list) > kMaxNetworkSteps)
      fail(source_, "the graph has {} {}, and the limit is {}", list.size(), what,
           kMaxNetworkSteps);
    return list;
  }

  /// Returns the name of its result. Equal steps are one, since sites were known by their making.
  std::string add(const std::string& step, const std::string& op, const Names& inputs,
                  Json fields = Json::object()) {
    fields.update({{"op", op}, {"inputs", inputs}});
    const auto [entry, is_new] = made_.try_emplace(fields);
    if (!is_new) return entry->second;
    std::string& result = entry->second = step + "/" + op;
    for (int number = 2; !taken_.insert(result).second; ++number)
      result = fmt::format("{}/{}{}", step, op, number);
    fields.update({{"name", step}, {"results", Json::array({result})}});
    steps_.push_back(std::move(fields));
    return result;
  }

  std::string add_input(const Json& given) {
    JsonFields fields(given, source_ + ": the graph's input");
    const char* const grid = fields.has("axes") ? "axes" : "shape";
    axes_ = fields.has("axes") ? std::min<int64_t>(fields.size(grid), kMaxRank)
                               : std::ssize(fields.sizes(grid));
    input_ = add("input", "input_sites", {}, {{"input", "coords"}, {grid, given[grid]}});
    named_["input"] = sites_["input"] = input_;
    steps_.push_back({{"name", "input"},
                      {"op", "input_rows"},
                      {"inputs", Json::array({input_})},
                      {"input", "features"},
                      {"channels", fields.size("channels")}});
    const std::string dtype = fields.text("dtype");
    fields.finish();
    return dtype;
  }

  /// Without the fields that say what their absence does, so that equal rules look alike.
  Json without_defaults(Json fields) const {
    const Json ones = Dims(axes_, 1);
    const Json zeros = Dims(axes_, 0);
    const std::map<std::string, Json> defaults{{"kernel", ones},
                                               {"stride", ones},
                                               {"dilation", ones},
                                               {"scale", ones},
                                               {"cell", ones},
                                               {"padding", zeros},
                                               {"output_padding", zeros},
                                               {"rounding", "down"},
                                               {"in_cells", false},
                                               {"lowest_is_relative", false},
                                               {"highest_is_relative", false}};
    for (const auto& [key, value] : defaults) {
      if (fields.contains(key) && fields[key] == value) fields.erase(key);
    }
    return fields;
  }

  const std::string& named_sites(const JsonFields& fields, const std::string& name) const {
    const auto found = named_.find(name);
    if (found == named_.end()) fail(fields.where, "there are no earlier sites named '{}'", name);
    return found->second;
  }

  void add_named_sites(Json entry) {
    JsonFields fields(entry, source_ + ": a set of sites");
    const std::string name = fields.text("name");
    std::set<std::string> sources;
    for (const std::string& from : fields.texts("from")) sources.insert(named_sites(fields, from));
    if (named_.contains(name)) fail(fields.where, "earlier sites have the name '{}'", name);
    entry.erase("name");
    entry.erase("from");
    named_[name] =
        add(name, "derive_sites", {sources.begin(), sources.end()}, without_defaults(entry));
  }

  /// Returns the pairs, and moves `sites` to those that they lead to.
  std::string add_window(const std::string& name, Json window, std::string& sites) {
    JsonFields fields(window, place_of(source_, name) + ": its window");
    const std::string kind = fields.text("kind");
    const std::string from = sites;
    if (kind == "inverse") {
      fields.finish();
      const auto undone = windows_.find(from);
      if (undone == windows_.end())
        fail(place_of(source_, name), "its input's sites come from no window to undo");
      sites = undone->second.first;
      return add(name, "inverse",
                 {add(name, "window_pairs", {sites, from}, undone->second.second)});
    }
    if (kind == "listed" || kind == "listed_inverse") {
      if (fields.has("onto")) sites = named_sites(fields, fields.text("onto"));
      window.erase("kind");
      window.erase("onto");
      if (kind == "listed")
        return add(name, "listed_pairs", {from, sites}, without_defaults(window));
      return add(name, "inverse",
                 {add(name, "listed_pairs", {sites, from}, without_defaults(window))});
    }
    window = without_defaults(window);
    if (kind == "submanifold") return add(name, "window_pairs", {from}, window);
    sites = add(name, "window_sites", {from}, window);
    windows_[sites] = {from, window};
    return add(name, "window_pairs", {from, sites}, window);
  }

  void add_step(const Json& given) {
    JsonFields fields(given, place_of(source_, std::to_string(sites_.size())));
    const std::string name = fields.text("name");
    fields.where = place_of(source_, name);
    const std::string op = fields.text("op");
    Names inputs = fields.texts("inputs");
    std::set<std::string> all_sites;
    for (const std::string& input : inputs) {
      if (!sites_.contains(input))
        fail(fields.where,
             "it reads '{}', which is no earlier step: that is missing, or in a cycle", input);
      all_sites.insert(sites_[input]);
    }
    if (inputs.empty()) fail(fields.where, "{} cannot take 0 inputs", op);
    std::string sites = sites_[inputs[0]];
    Json step = given;
    if (fields.has("window")) {
      inputs.push_back(add_window(name, fields.any("window"), sites));
      step.erase("window");
    } else if (op == "global_pool") {
      const std::string batches = add(name, "batch_sites", {input_});
      inputs.push_back(add(name, "batch_index", {std::exchange(sites, batches), batches}));
      step["op"] = "pool_rows";
    } else if (op == "broadcast") {
      const std::string batches = std::exchange(sites, named_sites(fields, fields.text("onto")));
      inputs.push_back(add(name, "batch_index", {sites, batches}));
      step.erase("onto");
      step["op"] = "take";
    } else if (op == "sparse_add") {
      sites = add(name, "union_sites", {all_sites.begin(), all_sites.end()});
      inputs.insert(inputs.begin(), sites);
    }
    step["inputs"] = inputs;
    steps_.push_back(std::move(step));
    sites_[name] = sites;
  }

  const std::string& source_;
  int64_t axes_ = 0;
  std::string input_;
  Json steps_ = Json::array();
  std::set<std::string> taken_;
  std::map<Json, std::string> made_;
  std::map<std::string, std::string> sites_;  // Of each step of version 1.
  std::map<std::string, std::string> named_;
  std::map<std::string, std::pair<std::string, Json>> windows_;  // The making of such sites.
};

}  // namespace

Json upgrade_graph(const Json& old, const std::string& source) { return Upgrade(source).of(old); }

}  // namespace skerry::nn
