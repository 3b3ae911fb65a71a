// The best scores of a detector's head, and the cells whose box codes are therefore needed.
#include <algorithm>
#include <cmath>
#include <utility>

#include "network/ops/box_list.h"
#include "network/run/setup.h"
#include "ops/boxes/top_scores.h"
#include "skerry/runtime/for_range.h"

namespace skerry::nn {
namespace {

/// What `top_k` counts: anchors with their best class, anchors for each class, or anchors with all
/// classes that pass.
enum class ClassRule : uint8_t { kBest, kEach, kAll };
constexpr auto kClassRules = std::to_array<std::string_view>({"best", "each", "all"});

/// Each of the top entries has `copies` places, one for each class that it may become.
struct FlagCandidate {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* entries, int32_t* flags) const {
    flags[i] = i < size && entries[i / copies] >= 0 ? 1 : 0;
    if (flags[i] == 0 || copies == 1) return;
    const boxes::ScoreView& view = job.scores;
    const int64_t entry = entries[i / copies] + i % copies;
    const float value = view.row_of(entry / view.channels())[entry % view.channels()];
    flags[i] = view.score_of(value) >= job.min_score ? 1 : 0;
  }

  boxes::TopScores job;
  int64_t size;
  int64_t copies;
};

struct DescribeCandidate {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const int32_t* places, const int32_t* entries,
                                     uint64_t* keys) const {
    if (places[i] < 0) {
      keys[i] = kNone;
      scores[i] = 0;
      labels[i] = anchors[i] = 0;
      items[i] = -1;
      return;
    }
    const int64_t entry = entries[places[i] / copies] + places[i] % copies;
    const int64_t cell = entry / view.channels();
    const float* row = view.row_of(cell);
    int64_t channel = entry % view.channels();
    const float best = boxes::largest_of(row + channel, rivals);
    scores[i] = view.score_of(best);
    // The first class with that score, which a lower value may round to.
    while (row[channel] != best && view.score_of(row[channel]) != scores[i]) ++channel;
    keys[i] = view.key_of(cell);
    labels[i] = label_table[channel];
    items[i] = static_cast<int64_t>(keys[i] / view.area);
    anchors[i] = channel / view.classes;
  }

  boxes::ScoreView view;
  int64_t copies;
  int64_t rivals;  ///< The classes of which the best is still to be found.
  const int64_t* label_table;
  float* scores;
  int64_t* labels;
  int64_t* items;
  int64_t* anchors;
};

struct FindCandidateCell {
  SKERRY_HOST_DEVICE void operator()(int64_t i, const uint64_t* keys, int32_t* index) const {
    index[i] = keys[i] == kNone ? -1 : cells.find(keys[i]);
  }

  conv::SiteView cells;
};

class Candidates final : public Op {
 public:
  explicit Candidates(Attributes& attributes)
      : anchors_(attributes.size("anchors")),
        labels_(attributes.sizes("labels")),
        rule_(static_cast<ClassRule>(attributes.choice("classes", kClassRules))),
        is_anchor_major_(attributes.flag("anchor_major")),
        are_logits_(attributes.flag("logits")) {
    if (attributes.has("top_k")) top_k_ = std::min(top_k_, attributes.size("top_k"));
    if (attributes.has("min_score")) min_score_ = attributes.number("min_score");
  }

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    const RowsType& scores = operands.features(0);
    const Dims shape = operands.grid_under(0);
    const auto* sites = std::get_if<SitesType>(&operands.type_of(scores.on));
    if (shape.size() != 2 || (sites != nullptr && sites->past_edge))
      operands.fail("its scores must be on a map, or on sites within a grid of 2 axes");
    if (anchors_ < 1 || scores.channels % anchors_ != 0)
      operands.fail("{} channels cannot be shared among {} anchors", scores.channels, anchors_);
    if (std::ssize(labels_) != scores.channels || std::ranges::max(labels_) >= kMaxBoxLabels) {
      operands.fail("'labels' must have one below {} for each of {} channels", kMaxBoxLabels,
                    scores.channels);
    }
    const ValueId list = operands.result(1);
    const RowsType integers{list, 1, DType::kInt64};
    return {SitesType{shape},
            ListType{},
            RowsType::index(list, operands.result(0)),
            RowsType{list, 1, DType::kFloat32},
            integers,
            integers,
            integers};
  }

  Reach reach(const ReachQuery& query) const override { return picking_reach(query); }
  bool picks() const override { return true; }

  Kernel prepare(const Setup& setup) const override {
    const Tensor labels = Tensor::from_values(setup.context, labels_, {std::ssize(labels_)});
    return [this, labels](Frame& frame) { run(frame, labels); };
  }

 private:
  boxes::TopScores job_for(const Frame& frame, const Tensor& values) const {
    const Level& level = frame.level(0);
    const int64_t channels = values.shape()[1];
    boxes::ScoreView view{
        values.data<float>(), level.rows,  values.strides()[0], anchors_,
        channels / anchors_,  are_logits_, level.rows,          level.shape[0] * level.shape[1]};
    int64_t batch_size = 0;
    if (level.cells != nullptr) {
      batch_size = level.cells->batch_size;
      view.cells = batch_size * view.area;
      view.cell_rows = level.cells->rows.data() + view.area;
    } else {
      batch_size = level.side.sites->batches;
      view.keys = level.side.sites->keys.data();
      if (level.order != nullptr) view.order = level.order->data();
    }
    if (batch_size > kMaxBoxItems || view.cells * channels >= INT32_MAX) {
      fail(frame.where(), "the limits are {} scores and {} batch items, got {} and {}",
           INT32_MAX - 1, kMaxBoxItems, view.cells * channels, batch_size);
    }
    return {view, batch_size, top_k_, min_score_, rule_ == ClassRule::kEach, is_anchor_major_};
  }

  void run(Frame& frame, const Tensor& label_table) const {
    const Context& context = frame.context();
    const Tensor values = in_float32(frame, 0);
    const boxes::TopScores job = job_for(frame, values);
    const int64_t classes = job.scores.classes;
    const Buffer<int32_t> entries = boxes::top_scores(context, job);

    const int64_t copies = rule_ == ClassRule::kAll ? classes : 1;
    Buffer<int32_t> flags(context, entries.size() * copies + 1);
    for_range(context.stream(), {flags.size(), "flag candidates", kIndexGrain},
              FlagCandidate{job, flags.size() - 1, copies}, entries.view(), flags.view());
    const int64_t most = top_k_ * job.batch_size * (rule_ == ClassRule::kBest ? 1 : classes);
    const Buffer<int32_t> places = give_list(frame, 1, job.batch_size, std::move(flags), most);

    const auto column = [&]<class T>(T /*kind*/, size_t result) {
      const Tensor rows = Tensor::empty(context, {places.size(), 1}, dtype_of<T>());
      frame.give(rows, result);
      return rows.view<T>();
    };
    Buffer<uint64_t> keys(context, places.size());
    const DescribeCandidate describe{job.scores,
                                     copies,
                                     rule_ == ClassRule::kBest ? classes : 1,
                                     label_table.data<int64_t>(),
                                     column(float{}, 3).data(),
                                     column(int64_t{}, 4).data(),
                                     column(int64_t{}, 5).data(),
                                     column(int64_t{}, 6).data()};
    for_range(context.stream(), {places.size(), "describe candidates", kIndexGrain / 4}, describe,
              places.view(), entries.view(), keys.view());
    Level cells = distinct_cells(frame, keys, job.batch_size);
    for_range(context.stream(), {places.size(), "find candidates", kIndexGrain / 4},
              FindCandidateCell{conv::SiteView::of(*cells.side.sites)}, keys.const_view(),
              column(int32_t{}, 2));
    frame.give(std::move(cells));
  }

  static Level distinct_cells(const Frame& frame, const Buffer<uint64_t>& keys, int64_t batches) {
    const Context& context = frame.context();
    const Level& from = frame.level(0);
    const conv::Grid grid = conv::Grid::checked(frame.where(), from.shape);
    const DType dtype = from.cells != nullptr ? DType::kInt32 : from.side.coords.dtype();
    Buffer<uint64_t> own(context, keys.size());
    copy_async(context.stream(), keys.view(), own.view());
    conv::Sites sites = conv::distinct_sites(context, std::move(own), grid, batches, frame.room());
    Tensor coords = conv::coords_of(frame.where(), context, sites, grid, dtype);
    Level cells = Level::of(
        {std::move(coords), from.shape, std::make_shared<conv::Sites>(std::move(sites))}, from);
    if (frame.capacity() != nullptr) cells.box = padded_box(frame, from.shape, batches, dtype);
    return cells;
  }

  int64_t anchors_;
  Dims labels_;
  ClassRule rule_;
  bool is_anchor_major_;
  bool are_logits_;
  int64_t top_k_ = INT32_MAX;
  double min_score_ = -INFINITY;
};

const Registration kCandidates("candidates", make_op<Candidates>);

}  // namespace
}  // namespace skerry::nn
