// A window that slides over a grid with an edge: `window_sites`, `window_pairs` and `inverse`.
#include <algorithm>
#include <array>
#include <utility>

#include "network/graph/op.h"
#include "network/run/frame.h"

namespace skerry::nn {
namespace {

// In the order of their enum.
constexpr auto kWindowKinds =
    std::to_array<std::string_view>({"submanifold", "regular", "transposed"});

class Window {
 public:
  explicit Window(Attributes& attributes)
      : kind_(static_cast<conv::Kind>(attributes.choice("kind", kWindowKinds))) {
    const auto read = [&](const char* key, bool applies) {
      if (!applies || !attributes.has(key)) return Dims();
      return attributes.integers(key, 0);
    };
    kernel_ = read("kernel", true);
    stride_ = read("stride", moves());
    padding_ = read("padding", moves());
    dilation_ = read("dilation", true);
    output_padding_ = read("output_padding", kind_ == conv::Kind::kTransposed);
  }

  bool moves() const { return kind_ != conv::Kind::kSubmanifold; }

  conv::Geometry checked(const Operands& operands) const {
    const SitesType& from = operands.sites(0);
    if (!from.has_edge()) operands.fail("a window that slides needs an input with a 'shape'");
    for (const auto& [key, values] : {std::pair{"kernel", &kernel_},
                                      {"stride", &stride_},
                                      {"padding", &padding_},
                                      {"dilation", &dilation_},
                                      {"output_padding", &output_padding_}}) {
      if (!values->empty()) operands.check_axes(key, *values, from.axes());
    }
    return over(operands.where(), from.shape);
  }

  /// Sites past the edge take part, and do not widen the output.
  conv::Geometry over(std::string_view op, const Level& from) const {
    if (!moves()) return over(op, from.side.shape);
    conv::Geometry geometry = over(op, from.shape);
    (kind_ == conv::Kind::kTransposed ? geometry.coarse : geometry.fine) =
        conv::Grid::checked(op, from.side.shape);
    return geometry;
  }

  /// That of its output sites, from that of its input's.
  Reach reach(const ReachQuery& query) const {
    const Pitch& from = query[0].pitch;
    const auto at = [&](const Dims& values, int64_t otherwise) {
      return values.empty() ? otherwise : values[query.axis];
    };
    const auto length = static_cast<double>((at(kernel_, 1) - 1) * at(dilation_, 1));
    const double before = moves() ? static_cast<double>(at(padding_, 0)) : length / 2;
    const bool is_upward = kind_ == conv::Kind::kTransposed;
    const Pitch to =
        query.scaled(from, is_upward ? 1 : at(stride_, 1), is_upward ? at(stride_, 1) : 1);
    const double fine = (is_upward ? to : from).value();
    const Span taps{-before * fine, (length - before) * fine};
    const Span partners = is_upward ? -taps : taps;
    return {query[0].span + partners, to, partners};
  }

  std::string describe(const Dims& kernel) const {
    std::string text =
        fmt::format("{} {}", kWindowKinds[static_cast<int>(kind_)], fmt::join(kernel, "x"));
    if (!stride_.empty() && std::ranges::max(stride_) > 1)
      text += fmt::format(" / {}", fmt::join(stride_, "x"));
    return text;
  }

 private:
  conv::Geometry over(std::string_view op, const Dims& shape) const {
    using conv::Geometry;
    const auto given = [](const Dims& values, int64_t otherwise) {
      return values.empty() ? PerAxis(otherwise) : PerAxis(values);
    };
    const PerAxis kernel = given(kernel_, 1);
    const PerAxis dilation = given(dilation_, 1);
    if (!moves()) return Geometry::submanifold(op, shape, kernel, dilation);
    if (kind_ == conv::Kind::kRegular)
      return Geometry::regular(op, shape, kernel, given(stride_, 1), given(padding_, 0), dilation);
    return Geometry::transposed(op, shape, kernel, given(stride_, 1), given(padding_, 0), dilation,
                                given(output_padding_, 0));
  }

  conv::Kind kind_;
  Dims kernel_;  // Each is empty if it was left out.
  Dims stride_;
  Dims padding_;
  Dims dilation_;
  Dims output_padding_;
};

Dims kernel_of(const conv::Geometry& geometry) {
  return {geometry.kernel, geometry.kernel + geometry.fine.ndim};
}

class WindowSites final : public Op {
 public:
  explicit WindowSites(Attributes& attributes) : window_(attributes) {
    if (!window_.moves()) fail(attributes.where, "a submanifold window makes no sites");
  }

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    return {SitesType{window_.checked(operands).out().shape()}};
  }

  Reach reach(const ReachQuery& query) const override { return window_.reach(query); }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      const Level& from = frame.level(0);
      const conv::Geometry geometry = window_.over(frame.where(), from);
      if (const int64_t last = geometry.out().last_batch(); from.side.sites->batches - 1 > last)
        fail<IndexError>(frame.where(), "on its grid the batch index must be from 0 to {}", last);
      const conv::Box box = frame.capacity() == nullptr
                                ? conv::Box()
                                : padded_box(frame, geometry.out().shape(), from.batch_size,
                                             from.side.coords.dtype());
      Level reached = Level::of(
          conv::reached_side(frame.where(), frame.context(), geometry, from.side, frame.room()),
          from);
      reached.box = box;
      frame.give(std::move(reached));
    };
  }

 private:
  Window window_;
};

class WindowPairs final : public Op {
 public:
  explicit WindowPairs(Attributes& attributes) : window_(attributes) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(window_.moves() ? 2 : 1);
    const conv::Geometry geometry = window_.checked(operands);
    if (window_.moves()) check_onto(operands.where(), geometry, operands.sites(1).shape);
    const Dims kernel = kernel_of(geometry);
    return {PairsType{operands.id(0), operands.id(operands.size() - 1), kernel,
                      window_.describe(kernel)}};
  }

  Reach reach(const ReachQuery& query) const override {
    const Reach onto = window_.reach(query);
    query.check_stride(onto.pitch, query.operands.back().pitch, 1);
    return {.span = {}, .partners = onto.partners};
  }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [this](Frame& frame) {
      const conv::Geometry geometry = window_.over(frame.where(), frame.level(0));
      const conv::Side& onto = frame.level(frame.size() - 1).side;
      check_onto(frame.where(), geometry, onto.shape);
      frame.give(conv::find_pairs(
          frame.context(), {geometry, false, kernel_of(geometry), frame.level(0).side, onto}));
    };
  }

 private:
  static void check_onto(std::string_view op, const conv::Geometry& geometry, const Dims& shape) {
    if (geometry.out().shape() != shape)
      fail(op, "it gives a grid of {}, and its sites have one of {}", geometry.out().shape(),
           shape);
  }

  Window window_;
};

class Inverse final : public Op {
 public:
  explicit Inverse(Attributes& /*attributes*/) {}

  Types result_types(const Operands& operands) const override {
    operands.check_count(1);
    const PairsType& forward = operands.pairs(0);
    if (std::holds_alternative<MapType>(operands.type_of(forward.from)))
      operands.fail("the pairs of a map have no inverse");
    return {PairsType{forward.to, forward.from, forward.kernel,
                      fmt::format("inverse {}", fmt::join(forward.kernel, "x"))}};
  }

  Reach reach(const ReachQuery& query) const override {
    return {.span = {}, .partners = -query[0].partners};
  }

  Kernel prepare(const Setup& /*setup*/) const override {
    return [](Frame& frame) { frame.give(frame.pairs(0).inverse(frame.context())); };
  }
};

const Registration kWindowSites("window_sites", make_op<WindowSites>);
const Registration kWindowPairs("window_pairs", make_op<WindowPairs>);
const Registration kInverse("inverse", make_op<Inverse>);

}  // namespace
}  // namespace skerry::nn
