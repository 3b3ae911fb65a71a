#include "nn/parse_sites.h"

#include <algorithm>
#include <array>
#include <set>

namespace skerry::nn {
namespace {

// In the order of their enums.
constexpr auto kWindows = std::to_array<std::string_view>(
    {"submanifold", "regular", "transposed", "inverse", "listed", "listed_inverse"});
constexpr auto kRoundings = std::to_array<std::string_view>({"down", "toward_zero", "exact"});

}  // namespace

int SiteParser::add(const SiteSet& sites, const std::string& name) {
  const auto [entry, is_new] = numbers_.emplace(sites, graph_.site_sets.size());
  if (is_new) {
    graph_.site_sets.push_back(sites);
    graph_.site_names.push_back(name);
  }
  return entry->second;
}

int SiteParser::find(const JsonFields& fields, const std::string& name) const {
  const auto found = named_.find(name);
  if (found == named_.end()) fail(fields.where, "there are no earlier sites named '{}'", name);
  return found->second;
}

std::vector<Dims> SiteParser::read_offsets(JsonFields& fields) const {
  const Json& listed = fields.list("offsets");
  if (listed.empty() || std::ssize(listed) > kMaxKernelVolume)
    fail(fields.where, "it must have 1 to {} offsets, got {}", kMaxKernelVolume, listed.size());
  std::vector<Dims> offsets;
  for (const Json& offset : listed)
    offsets.push_back(fields.integers_in(offset, "offsets", graph_.shape.size(), -kMaxRows));
  if (std::set(offsets.begin(), offsets.end()).size() < offsets.size())
    fail(fields.where, "its offsets must be distinct");
  return offsets;
}

void SiteParser::add_named(JsonFields fields) {
  if (graph_.has_edge()) fail(fields.where, "named sites need an input with 'axes' for 'shape'");
  const size_t axes = graph_.shape.size();
  const auto per_axis = [&](const char* key, int64_t least, Dims otherwise) {
    return fields.has(key) ? fields.integers(key, axes, least) : std::move(otherwise);
  };
  const auto flag = [&](const char* key) { return fields.has(key) && fields.flag(key); };
  const std::string name = fields.text("name");
  std::set<int> sources;
  for (const std::string& source : fields.texts("from")) sources.insert(find(fields, source));
  if (sources.empty()) fail(fields.where, "'from' is empty");
  SiteRule rule{.scale = per_axis("scale", 1, Dims(axes, 1)),
                .cell = per_axis("cell", 1, Dims(axes, 1)),
                .in_cells = flag("in_cells"),
                .lowest = per_axis("lowest", -kMaxRows, {}),
                .highest = per_axis("highest", -kMaxRows, {}),
                .lowest_is_relative = flag("lowest_is_relative"),
                .highest_is_relative = flag("highest_is_relative")};
  if (fields.has("offsets")) rule.offsets = read_offsets(fields);
  if (fields.has("rounding"))
    rule.rounding = static_cast<Rounding>(fields.choice("rounding", kRoundings));
  fields.finish();
  if (!named_.emplace(name, add({{sources.begin(), sources.end()}, {}, rule}, name)).second)
    fail(fields.where, "earlier sites have that name");
}

void SiteParser::read_listed(JsonFields& fields, WindowKind kind, Step& step) const {
  const size_t axes = graph_.shape.size();
  step.window = {
      .kind = kind,
      .stride = fields.has("stride") ? fields.integers("stride", axes, 1) : Dims(axes, 1),
      .offsets = read_offsets(fields)};
  step.window.kernel = {std::ssize(step.window.offsets)};
  if (fields.has("onto")) step.sites = find(fields, fields.text("onto"));
}

void SiteParser::read_window(JsonFields& outer, Step& step) {
  JsonFields fields(outer.any("window"), outer.where + ": its window");
  const auto per_axis = [&](const char* key, bool applies, int64_t otherwise) {
    if (!applies || !fields.has(key)) return Dims(graph_.shape.size(), otherwise);
    Dims values = fields.sizes(key);
    if (values.size() != graph_.shape.size())
      fail(fields.where, "'{}' must have {} entries, got {}", key, graph_.shape.size(), values);
    return values;
  };
  const auto kind = static_cast<WindowKind>(fields.choice("kind", kWindows));
  if ((kind >= WindowKind::kListed) == graph_.has_edge())
    fail(fields.where, "windows are listed if, and only if, the input has 'axes' for 'shape'");
  if (kind >= WindowKind::kListed) {
    read_listed(fields, kind, step);
  } else if (kind == WindowKind::kInverse) {
    const SiteSet& sites = graph_.site_sets[step.sites];
    if (sites.is_union()) fail(outer.where, "its input's sites come from no window to undo");
    step.window = sites.window;
    step.window.kind = kind;
    step.sites = sites.sources[0];
  } else {
    const bool moves = kind != WindowKind::kSubmanifold;
    step.window = {kind,
                   per_axis("kernel", true, 1),
                   per_axis("stride", moves, 1),
                   per_axis("padding", moves, 0),
                   per_axis("dilation", true, 1),
                   per_axis("output_padding", kind == WindowKind::kTransposed, 0)};
    if (moves) {
      step.sites = add({{step.sites}, step.window}, step.name);
    } else {
      geometry_of(fields.where, step.window, graph_.shape);
    }
  }
  fields.finish();
}

void SiteParser::read_broadcast(JsonFields& fields, Step& step) const {
  if (!graph_.site_sets[step.sites].is_batches())
    fail(fields.where, "its input must come from a global step");
  step.sites = find(fields, fields.text("onto"));
}

void SiteParser::move_to_batches(Step& step) {
  const size_t axes = graph_.shape.size();
  step.sites = add({{0}, {}, SiteRule{.scale = Dims(axes, 0), .cell = Dims(axes, 1)}}, step.name);
}

void SiteParser::move_to_union(const JsonFields& fields, Step& step) {
  if (!graph_.has_edge()) fail(fields.where, "sparse_add needs an input with a 'shape'");
  std::set<int> sources;
  for (const int number : step.inputs) {
    const Step& input = graph_.steps[number];
    if (input.channels != step.channels)
      fail(fields.where, "its inputs have {} and {} channels", step.channels, input.channels);
    sources.insert(input.sites);
  }
  step.sites = add({{sources.begin(), sources.end()}, {}}, step.name);
}

}  // namespace skerry::nn
