#include "ops/attention/plan.h"

#include <array>
#include <utility>
#include <vector>

#include "base/math.h"
#include "ops/attention/split.h"
#include "skerry/runtime/transfer.h"

namespace skerry::attention {
namespace {

// On the CPU a gathered entry costs about as much as two and a half places of a tile.
constexpr SplitRule kCpuRule{
    .least_entries = 192, .least_fill = 0.4, .piece_entries = 1024, .part_tiles = 0};

// Tensor cores make a tile cheap, and one warp is slow over a long list.
constexpr SplitRule kCudaRule{
    .least_entries = 256, .least_fill = 0, .piece_entries = 128, .part_tiles = 8};

SplitRule rule_for(const Device& device, Engines engines) {
  SplitRule rule = device.type() == DeviceType::kCpu ? kCpuRule : kCudaRule;
  if (engines == Engines::kListsOnly) rule.least_entries = INT64_MAX;
  return rule;
}

/// Host arrays where a device can read them. The CPU reads the originals.
class Uploads {
 public:
  template <class T>
  const T* place(const Context& context, const std::vector<T>& values) {
    if (values.empty()) return nullptr;
    if (context.device().type() == DeviceType::kCpu) return values.data();
    const auto bytes = view_of(values).as_bytes();
    Buffer<std::byte>& buffer = buffers_.emplace_back(context, bytes.size());
    copy(context.stream(), bytes, buffer);
    return reinterpret_cast<const T*>(buffer.data());
  }

 private:
  std::vector<Buffer<std::byte>> buffers_;
};

/// A side, and the layout that points to it or to its copy.
struct PlacedSide {
  PlacedSide(const Context& context, Side from, const EntryOrder& order, const TileShape* shapes)
      : side(std::move(from)),
        layout{.lines = side.lines,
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
               .parts = uploads.place(context, side.strips.pieces)} {}

  Side side;
  Uploads uploads;
  Layout layout;
};

struct PlacedSplit {
  PlacedSplit(const Context& context, Split from, const EntryOrder& order)
      : shapes(std::move(from.shapes)),
        by_row(context, std::move(from.by_row), order, uploads.place(context, shapes)) {}

  std::vector<TileShape> shapes;
  Uploads uploads;
  PlacedSide by_row;
  Lazy<PlacedSide> by_column;
};

}  // namespace

struct Plan::OnDevice {
  OnDevice(const Context& context, const Plan& plan)
      : device(context.device()),
        order{uploads.place(context, plan.runs.row_starts),
              uploads.place(context, plan.runs.entries), plan.rows, plan.nnz} {}

  const Device& device;
  Uploads uploads;
  EntryOrder order;
  std::array<Lazy<PlacedSplit>, 2> by_engines;
  Lazy<OnDevice> next;
};

Plan::Plan(PatternShape shape, Runs stored, Pattern::Recipe made_from)
    : PatternShape(std::move(shape)),
      runs(std::move(stored)),
      nnz(members > 0 ? runs.size() / members : 0),
      recipe(std::move(made_from)),
      first_device_(std::make_unique<Lazy<OnDevice>>()) {}

Plan::~Plan() = default;

const Plan::OnDevice& Plan::on_device(const Context& context) const {
  const auto make = [&] { return OnDevice(context, *this); };
  const OnDevice* known = &first_device_->get(make);
  while (known->device != context.device()) known = &known->next.get(make);
  return *known;
}

const EntryOrder& Plan::order(const Context& context) const { return on_device(context).order; }

const Layout& Plan::layout(const Context& context, Lines lines, Engines engines) const {
  const OnDevice& here = on_device(context);
  if (engines == Engines::kListsOnly && layout(context, Lines::kRows).num_tiles == 0) {
    engines = Engines::kTilesAndLists;  // That one is the same, and may be made already.
  }
  const SplitRule rule = rule_for(context.device(), engines);
  const PlacedSplit& placed = here.by_engines[static_cast<int>(engines)].get(
      [&] { return PlacedSplit(context, split(runs, members, rows, columns, rule), here.order); });
  if (lines == Lines::kRows) return placed.by_row.layout;
  const PlacedSide& by_column = placed.by_column.get([&] {
    return PlacedSide(context, transpose(placed.by_row.side, members, rule), here.order,
                      placed.by_row.layout.shapes);
  });
  return by_column.layout;
}

}  // namespace skerry::attention
