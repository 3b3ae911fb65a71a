// A GPU's planner must make the layouts that the host's would, and wait only once.
#include <algorithm>
#include <bit>
#include <functional>
#include <vector>

#include "base/math.h"
#include "ops/attention/graphs.h"
#include "ops/attention/plan.h"
#include "skerry/attention/pattern_ops.h"
#include "skerry/runtime/transfer.h"
#include "support/cuda_graph.h"
#include "support/errors.h"

#if __has_include("emulator/control.h")
#include "emulator/control.h"
#endif

namespace skerry::testing {
namespace {

using attention::Engines;
using attention::kTile;
using attention::Lines;

using Builder = std::function<Pattern(const Context&)>;

Tensor vector_on(const Context& on, const Dims& values, DType dtype = DType::kInt32) {
  return upload_indices(on, values, {std::ssize(values)}, dtype);
}

Builder of_ranges(const Dims& starts, const Dims& ends, int64_t columns) {
  return [=](const Context& on) {
    return Pattern::from_ranges(on, vector_on(on, starts), vector_on(on, ends), columns);
  };
}

Builder of_graph(const Graph& graph) {
  return [=](const Context& on) {
    Dims shape = graph.pattern.batch_shape();
    shape.push_back(graph.pattern.nnz());
    return Pattern::from_edges(on, upload_indices(on, graph.rows, shape, DType::kInt64),
                               upload_indices(on, graph.columns, shape),
                               {graph.pattern.num_rows(), graph.pattern.num_columns()});
  };
}

class GpuPlanTest : public GraphTest {
 protected:
  template <class T>
  std::vector<T> read(const T* data, int64_t count) const {
    std::vector<T> values(data != nullptr ? count : 0);
    copy(stream, BufferView(data, std::ssize(values), device), values);
    return values;
  }

  template <class T>
  Dims read_numbers(const T* data, int64_t count) const {
    const std::vector<T> values = read(data, count);
    return {values.begin(), values.end()};
  }

  Dims read_pieces(const int32_t* starts, const attention::Piece* pieces, int64_t groups) const {
    Dims result = read_numbers(starts, groups + 1);
    if (result.empty() || result.back() == 0) return {};
    for (const attention::Piece& piece : read(pieces, result.back())) {
      result.insert(result.end(), {piece.first, piece.count, piece.line});
    }
    return result;
  }

  /// All that kernels read of each tile. The planners share shapes in different ways.
  Dims read_tiles(const attention::Layout& layout, Lines lines, const Dims& starts) const {
    Dims result;
    const std::vector<attention::Tile> tiles = read(layout.tiles, layout.num_tiles);
    for (int64_t strip = 0; strip + 1 < std::ssize(starts); ++strip) {
      for (int64_t t = starts[strip]; t < starts[strip + 1]; ++t) {
        const attention::TileShape shape = read(layout.shapes + tiles[t].shape, 1)[0];
        const int64_t column_block = lines == Lines::kRows ? tiles[t].block : strip % layout.blocks;
        result.insert(result.end(), {tiles[t].block, shape.count});
        result.push_back(static_cast<int64_t>(shape.used_rows));
        result.push_back(static_cast<int64_t>(shape.used_columns));
        result.insert(result.end(), shape.rows, shape.rows + kTile);
        result.insert(result.end(), shape.columns, shape.columns + kTile);
        for (uint64_t rows = shape.used_rows; rows != 0; rows &= rows - 1) {
          result.push_back(shape.before[std::countr_zero(rows)] + column_block * shape.slide);
        }
      }
    }
    return result;
  }

  std::vector<Dims> arrays_of(const Pattern& pattern, Lines lines, Engines engines) const {
    const attention::Plan& plan = *pattern.plan();
    const attention::Layout& layout = plan.layout(context, lines, engines);
    const Dims tile_starts = read_numbers(layout.tile_starts, plan.members * layout.blocks + 1);
    const bool is_exact = engines == Engines::kTilesAndLists;
    return {{layout.lines, layout.others, layout.blocks, layout.order.nnz, layout.num_tiles,
             layout.num_listed, is_exact ? layout.most_pieces : 0, layout.most_parts},
            read_numbers(layout.order.row_starts, plan.members * plan.rows + 1),
            read_numbers(layout.order.entries, plan.size()),
            tile_starts,
            read_tiles(layout, lines, tile_starts),
            read_numbers(layout.list_starts, plan.members * layout.lines + 1),
            read_numbers(layout.neighbours, layout.num_listed),
            read_numbers(layout.entries, layout.num_listed),
            read_pieces(layout.piece_starts, layout.pieces, plan.members * layout.lines),
            read_pieces(layout.part_starts, layout.parts, plan.members * layout.blocks)};
  }

  Pattern expect_as_on_host(const Builder& build) const {
    const Pattern ours = build(context);
    const Pattern hosts = build(Context());
    for (const Engines engines : {Engines::kTilesAndLists, Engines::kListsOnly}) {
      for (const Lines lines : {Lines::kRows, Lines::kColumns}) {
        const std::vector<Dims> got = arrays_of(ours, lines, engines);
        const std::vector<Dims> expected = arrays_of(hosts, lines, engines);
        for (size_t i = 0; i < got.size(); ++i) {
          EXPECT_TRUE(got[i] == expected[i]) << "array " << i << " of " << hosts.summary();
        }
        EXPECT_GE(ours.plan()->layout(context, lines, engines).most_pieces,
                  hosts.plan()->layout(context, lines, engines).most_pieces);
      }
    }
    EXPECT_EQ(ours.summary(), hosts.summary());
    EXPECT_TRUE(listed(ours).columns == listed(hosts).columns);
    return ours;
  }

  /// Rows of `length` columns whose starts go up by `step`.
  static Builder band(int64_t rows, int64_t length, int64_t step) {
    Dims starts(rows);
    Dims ends(rows);
    for (int64_t row = 0; row < rows; ++row) ends[row] = (starts[row] = row * step) + length;
    return of_ranges(starts, ends, ends.back() + 3);
  }
};

TEST_P(GpuPlanTest, EdgesGiveTheHostsLayouts) {
  for (const Graph& graph :
       {mixed(true), mixed(true, {2}), scattered(130, 3, 900), scattered(70, 5000, 200),
        scattered(1, 1, 2), scattered(1, 1, 1), listed(Pattern::sliding_window(200, 200, 0))}) {
    expect_as_on_host(of_graph(graph));
  }
}

TEST_P(GpuPlanTest, CsrGivesTheHostsLayouts) {
  const Graph graph = mixed(true, {2});
  const int64_t rows = graph.pattern.num_rows();
  const int64_t nnz = graph.pattern.nnz();
  Dims offsets;
  for (int member = 0; member < 2; ++member) {
    Dims own(rows + 1, nnz);
    for (int64_t row = 0; row < rows; ++row) {
      own[row] = row < 3 ? 0 : random_int(random, 0, nnz / 50) * 50;  // Some rows are empty.
    }
    std::ranges::sort(own);
    offsets.insert(offsets.end(), own.begin(), own.end());
  }
  expect_as_on_host([&](const Context& on) {
    return Pattern::from_csr(on, upload_indices(on, offsets, {2, rows + 1}),
                             upload_indices(on, graph.columns, {2, nnz}),
                             {rows, graph.pattern.num_columns()});
  });
}

TEST_P(GpuPlanTest, RangesGiveTheHostsLayouts) {
  expect_as_on_host(band(150, 100, 1));
  expect_as_on_host(band(70, 3, 9));
  expect_as_on_host(of_ranges({5, 2}, {5, 1}, 9));
  for (int trial = 0; trial < 4; ++trial) {
    Dims starts(random_int(random, 1, 100));
    Dims ends(starts.size());
    const int64_t unit = trial % 2 == 0 ? 1 : kTile;
    for (int64_t& start : starts) start = random_int(random, 0, 256 / unit) * unit;
    for (int64_t& end : ends) end = random_int(random, 0, 384 / unit) * unit;
    expect_as_on_host(of_ranges(starts, ends, 384));
  }
}

TEST_P(GpuPlanTest, ALongStripIsCutAndItsFullTilesShareAShape) {
  const Pattern pattern = expect_as_on_host(band(5, 30 * kTile, 0));
  const attention::Layout& layout = pattern.plan()->layout(context, Lines::kRows);
  EXPECT_EQ(layout.most_parts, 4);
  for (const attention::Tile& tile : read(layout.tiles, 30)) EXPECT_EQ(tile.shape, 0);
}

TEST_P(GpuPlanTest, SharedShapesNumberTheirEntries) {
  const Builder build = band(20, 200, 1);
  const Tensor q = upload(context, random_values(random, 20 * 4, DType::kFloat32), {20, 4});
  const Tensor k = upload(context, random_values(random, 222 * 4, DType::kFloat32), {222, 4});
  EXPECT_TRUE(download(sddmm(context, q, k, build(context))) ==
              download(sddmm(context, q, k, build(Context()))));
}

TEST_P(GpuPlanTest, RefusesARangeOutsideTheColumns) {
  EXPECT_ERROR(IndexError, "ends must be at least 0 and below 10, got 10 at element 1",
               of_ranges({0, 0}, {9, 10}, 9)(context));
  EXPECT_ERROR(IndexError, "starts must be", of_ranges({-1}, {3}, 9)(context));
}

TEST_P(GpuPlanTest, AnotherStreamWaitsForThePlan) {
  const Builder build = of_graph(mixed(true));
  const Pattern reference = build(Context());
  const auto ones = [](const Context& on, const Dims& shape) {
    return upload(on, Values(*checked_product(shape), 1), shape);
  };
  const Context other = context.on(Stream(device));
  const Tensor values = ones(other, {reference.nnz()});
  const Tensor by_row = ones(other, {reference.num_rows(), 4});
  const Tensor by_column = ones(other, {reference.num_columns(), 4});
  const auto sums = [&](const Pattern& pattern) {
    return download(spmm_backward(other, by_row, values, pattern, by_column).b.value());
  };
  const Values expected = sums(reference);
  for (const Context& builder : {context, Context()}) {
    const Pattern pattern = build(builder);
    pattern.prepare(context);
    EXPECT_TRUE(sums(pattern) == expected);
  }
}

TEST_P(GpuPlanTest, ACaptureMakesNoPartOfAPlan) {
  const Pattern pattern = mixed().pattern;
  const Tensor one = vector_on(context, {0});
  const CudaGraph graph(stream, [&] {
    pattern.plan()->layout(context, Lines::kRows);
    EXPECT_ERROR(ValueError, "before the capture", pattern.prepare(context));
    EXPECT_ERROR(ValueError, "before the capture",
                 pattern.plan()->layout(context, Lines::kRows, Engines::kListsOnly));
    EXPECT_ERROR(ValueError, "before the capture", Pattern::from_edges(context, one, one, {1, 1}));
  });
}

#if __has_include("emulator/control.h")
TEST_P(GpuPlanTest, BuildingWaitsOnceAndUsingNever) {
  const Graph graph = mixed(true);
  const Tensor rows = vector_on(context, graph.rows);
  const Tensor columns = vector_on(context, graph.columns);
  const Tensor offsets = vector_on(context, {0, rows.size()});
  const std::vector<std::pair<std::function<Pattern()>, int>> builders{
      {[&] { return Pattern::from_edges(context, rows, columns, {70, 140}); }, 1},
      {[&] { return Pattern::from_csr(context, offsets, columns, {1, 140}); }, 1},
      {[&] { return Pattern::from_ranges(context, rows, columns, 140); }, 1},
      {[&] { return Pattern::sliding_window(100, 20, 20, {3}); }, 0}};
  for (const auto& [build, waits] : builders) {
    emulator::take_counts();
    const Pattern pattern = build();
    for (const Engines engines : {Engines::kTilesAndLists, Engines::kListsOnly}) {
      pattern.plan()->layout(context, Lines::kColumns, engines);
    }
    EXPECT_EQ(emulator::take_counts().waits, waits) << pattern.nnz();
    stream.synchronize();
  }
}
#endif

SKERRY_TEST_ON(gpu_places(), GpuPlanTest);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(GpuPlanTest);

}  // namespace
}  // namespace skerry::testing
