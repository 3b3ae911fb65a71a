#include "ops/attention/plan.h"

#include <array>
#include <utility>
#include <vector>

#include "base/math.h"
#include "ops/attention/split.h"
#include "skerry/runtime/transfer.h"

namespace skerry::attention {
namespace {

SplitRule rule_for(const Device& device, Engines engines) {
  const SplitRule rule = device.type() == DeviceType::kCpu ? kCpuRule : kCudaRule;
  return engines == Engines::kListsOnly ? rule.without_tiles() : rule;
}

/// Host arrays where a device can read them. The CPU reads the originals.
template <class Source>
class Uploads {
 public:
  explicit Uploads(std::shared_ptr<const Source> from) : source(std::move(from)) {}

  /// `values` is a part of `source`.
  template <class T>
  const T* place(const Context& context, const std::vector<T>& values) {
    if (values.empty()) return nullptr;
    if (context.device().type() == DeviceType::kCpu) return values.data();
    const auto bytes = view_of(values).as_bytes();
    Buffer<std::byte>& buffer = buffers_.emplace_back(context, bytes.size());
    copy_async(context.stream(), bytes, buffer);
    context.stream().keep_alive(source);
    return reinterpret_cast<const T*>(buffer.data());
  }

  const std::shared_ptr<const Source> source;

 private:
  std::vector<Buffer<std::byte>> buffers_;
};

Layout place(const Context& context, Uploads<Side>& uploads, const EntryOrder& order,
             const TileShape* shapes) {
  const Side& side = *uploads.source;
  return {.lines = side.lines,
          .others = side.others,
          .blocks = ceil_div(side.lines, kTile),
          .order = order,
          .num_tiles = std::ssize(side.tiles),
          .tile_starts = uploads.place(context, side.tile_starts),
          .tiles = uploads.place(context, side.tiles),
          .shapes = shapes,
          .num_listed = std::ssize(side.neighbours),
          .list_starts = uploads.place(context, side.list_starts),
          .neighbours = uploads.place(context, side.neighbours),
          .entries = uploads.place(context, side.entries),
          .most_pieces = side.hubs.most,
          .piece_starts = uploads.place(context, side.hubs.starts),
          .pieces = uploads.place(context, side.hubs.pieces),
          .most_parts = side.strips.most,
          .part_starts = uploads.place(context, side.strips.starts),
          .parts = uploads.place(context, side.strips.pieces)};
}

/// A side, and the layout that points to it or to its copy.
struct PlacedSide {
  PlacedSide(const Context& context, Side from, const EntryOrder& order, const TileShape* shapes)
      : side(std::make_shared<const Side>(std::move(from))),
        layout(place(context, side, order, shapes)),
        readiness(context) {}

  Uploads<Side> side;
  Layout layout;
  Readiness readiness;
};

struct PlacedSplit {
  using Shapes = std::vector<TileShape>;

  PlacedSplit(const Context& context, Split from, const EntryOrder& order)
      : shapes(std::make_shared<const Shapes>(std::move(from.shapes))),
        by_row(context, std::move(from.by_row), order, shapes.place(context, *shapes.source)) {}

  Uploads<Shapes> shapes;
  PlacedSide by_row;
  Lazy<PlacedSide> by_column;
};

}  // namespace

struct Plan::OnDevice {
  OnDevice(const Context& context, const Plan& plan)
      : device(context.device()),
        runs(plan.shared_runs()),
        order{runs.place(context, plan.runs().row_starts), runs.place(context, plan.runs().entries),
              plan.rows, plan.nnz},
        readiness(context) {}

  const Device& device;
  Uploads<Runs> runs;
  EntryOrder order;
  Readiness readiness;
  std::array<Lazy<PlacedSplit>, 2> by_engines;
  Lazy<OnDevice> next;
};

Plan::Plan(PatternShape shape, Runs stored, Pattern::Recipe made_from)
    : PatternShape(std::move(shape)),
      nnz(members > 0 ? stored.size() / members : 0),
      recipe(std::move(made_from)),
      first_device_(std::make_unique<Lazy<OnDevice>>()) {
  runs_.get([&] { return std::make_shared<const Runs>(std::move(stored)); });
}

Plan::Plan(PatternShape shape, std::unique_ptr<const GpuPlan> on_gpu)
    : PatternShape(std::move(shape)),
      nnz(on_gpu->order().nnz),
      on_gpu_(std::move(on_gpu)),
      first_device_(std::make_unique<Lazy<OnDevice>>()) {}

Plan::~Plan() = default;

const std::shared_ptr<const Runs>& Plan::shared_runs() const {
  return runs_.get([&] { return std::make_shared<const Runs>(on_gpu_->download()); });
}

const Plan::OnDevice& Plan::on_device(const Context& context) const {
  const auto make = [&] { return OnDevice(context, *this); };
  const OnDevice* known = &first_device_->get(make);
  while (known->device != context.device()) known = &known->next.get(make);
  known->readiness.wait(context);
  return *known;
}

const EntryOrder& Plan::order(const Context& context) const {
  return was_built_on(context.device()) ? on_gpu_->order() : on_device(context).order;
}

const Layout& Plan::layout(const Context& context, Lines lines, Engines engines) const {
  if (was_built_on(context.device())) return on_gpu_->layout(context, lines, engines);
  const OnDevice& here = on_device(context);
  if (engines == Engines::kListsOnly && layout(context, Lines::kRows).num_tiles == 0) {
    engines = Engines::kTilesAndLists;  // That one is the same, and may be made already.
  }
  const SplitRule rule = rule_for(context.device(), engines);
  const PlacedSplit& placed = here.by_engines[static_cast<int>(engines)].get([&] {
    return PlacedSplit(context, split(runs(), members, rows, columns, rule), here.order);
  });
  const auto transposed = [&] {
    return PlacedSide(context, transpose(*placed.by_row.side.source, members, rule), here.order,
                      placed.by_row.layout.shapes);
  };
  placed.by_row.readiness.wait(context);
  if (lines == Lines::kRows) return placed.by_row.layout;
  const PlacedSide& by_column = placed.by_column.get(transposed);
  by_column.readiness.wait(context);
  return by_column.layout;
}

}  // namespace skerry::attention
