#include "skerry/attention/pattern.h"

#include <algorithm>
#include <bit>
#include <thread>

#include "ops/attention/graphs.h"
#include "ops/attention/plan.h"
#include "support/errors.h"

namespace skerry::testing {
namespace {

using attention::Engines;
using attention::kTile;
using attention::Lines;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class PatternTest : public GraphTest {
 protected:
  Tensor indices(const Dims& values) const {
    return upload_indices(context, values, {std::ssize(values)});
  }

  Pattern csr(const Dims& offsets, const Dims& columns, const Dims& shape) const {
    return Pattern::from_csr(context, indices(offsets), indices(columns), shape);
  }
};

/// Reads a CPU layout back into rows and columns by entry, each of which it must hold once.
void expect_holds(const attention::Layout& layout, Lines lines, const Graph& graph) {
  const int64_t nnz = graph.pattern.nnz();
  Dims rows(graph.rows.size(), -1);
  Dims columns(graph.rows.size(), -1);
  int64_t count = 0;
  for (int64_t stacked = 0; stacked < std::ssize(rows) / nnz * layout.lines; ++stacked) {
    const int64_t member = stacked / layout.lines;
    const int64_t line = stacked % layout.lines;
    const auto place = [&](int64_t neighbour) {
      return lines == Lines::kRows ? std::pair(line, neighbour) : std::pair(neighbour, line);
    };
    const auto note = [&](int64_t entry, int64_t neighbour) {
      std::tie(rows.at(member * nnz + entry), columns.at(member * nnz + entry)) = place(neighbour);
      ++count;
    };
    for (int64_t i = layout.list_starts[stacked]; i < layout.list_starts[stacked + 1]; ++i) {
      note(layout.entries[i], layout.neighbours[i]);
    }
    const int64_t* starts = layout.tile_starts + member * layout.blocks + line / kTile;
    for (int64_t t = starts[0]; t < starts[1]; ++t) {
      const attention::TileShape& shape = layout.shapes[layout.tiles[t].shape];
      uint64_t bits = (lines == Lines::kRows ? shape.rows : shape.columns)[line % kTile];
      for (; bits != 0; bits &= bits - 1) {
        const int64_t neighbour = layout.tiles[t].block * kTile + std::countr_zero(bits);
        const auto [row, column] = place(neighbour);
        note(layout.tile_entry(member, shape, row, column), neighbour);
      }
    }
  }
  EXPECT_EQ(count, std::ssize(rows));
  EXPECT_TRUE(rows == graph.rows && columns == graph.columns);
}

TEST_P(PatternTest, EveryLayoutHoldsEachEntryOnceUnderTheCallersNumber) {
  for (const Graph& graph : {mixed(true), mixed(false, {2, 2}), scattered(130, 3, 500),
                             listed(Pattern::sliding_window(400, 70, 50, {0, 1, 200}))}) {
    const Graph reported = listed(graph.pattern);
    EXPECT_TRUE(reported.rows == graph.rows && reported.columns == graph.columns);
    for (const Lines lines : {Lines::kRows, Lines::kColumns}) {
      for (const Engines engines : {Engines::kTilesAndLists, Engines::kListsOnly}) {
        expect_holds(graph.pattern.plan()->layout(Context(), lines, engines), lines, graph);
      }
    }
  }
}

TEST_P(PatternTest, TheMixedGraphUsesBothEnginesAndHasHubs) {
  const Pattern pattern = mixed(true).pattern;
  EXPECT_GT(pattern.tiled_fraction(context), 0.2);
  EXPECT_LT(pattern.tiled_fraction(context), 0.9);
  EXPECT_GT(pattern.plan()->layout(context, Lines::kRows).most_pieces, 2);
  EXPECT_GT(pattern.plan()->layout(context, Lines::kColumns).most_pieces, 2);
  EXPECT_EQ(scattered(500, 500, 3000).pattern.tiled_fraction(context), 0);
}

TEST_P(PatternTest, AWindowIsItsFormula) {
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t n = random_int(random, 1, 30);
    const int64_t left = trial == 0 ? INT64_MAX : random_int(random, 0, 9);
    const int64_t right = trial == 1 ? INT64_MAX : random_int(random, 0, 3);
    Dims global(random_int(random, 0, 4));
    for (int64_t& token : global) token = random_int(random, 0, n - 1);
    Dims rows;
    Dims columns;
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        const bool is_global = std::ranges::count(global, i) + std::ranges::count(global, j) > 0;
        if ((i - j > left || j - i > right) && (!is_global || (right == 0 && j > i))) continue;
        rows.push_back(i);
        columns.push_back(j);
      }
    }
    const Graph graph = listed(Pattern::sliding_window(n, left, right, global));
    EXPECT_EQ(graph.rows, rows);
    EXPECT_EQ(graph.columns, columns);
  }
}

TEST_P(PatternTest, ALongWindowListsNoEntries) {
  for (const int64_t left : {256, 259, 300}) {
    const Pattern pattern = Pattern::sliding_window(4096, left, 0);
    EXPECT_EQ(pattern.plan()->runs().runs.size(), 4096);
    EXPECT_EQ(pattern.tiled_fraction(context), 1);
  }
}

TEST_P(PatternTest, MasksAndBlocksGoRowByRow) {
  const Tensor mask = upload(context, {0, 1, 1, 0}, {2, 2});
  EXPECT_THAT(listed(Pattern::from_dense(context, mask)).columns, ElementsAre(1, 0));
  const Graph blocks = listed(Pattern::blocks(context, mask, {2, 3}, {3, 5}));
  EXPECT_THAT(blocks.rows, ElementsAre(0, 0, 1, 1, 2, 2, 2));
  EXPECT_THAT(blocks.columns, ElementsAre(3, 4, 3, 4, 0, 1, 2));
  EXPECT_EQ(Pattern::blocks(context, mask, {2, 3}).nnz(), 12);
}

TEST_P(PatternTest, EachMemberOfABatchHasOffsetsFromZero) {
  const Pattern pattern =
      Pattern::from_csr(context, upload_indices(context, {0, 2, 2, 0, 1, 2}, {1, 2, 3}),
                        upload_indices(context, {2, 0, 1, 1}, {1, 2, 2}), {1, 2, 2, 3});
  EXPECT_THAT(pattern.batch_shape(), ElementsAre(1, 2));
  EXPECT_THAT(listed(pattern).rows, ElementsAre(0, 0, 0, 1));
  EXPECT_THAT(listed(pattern).columns, ElementsAre(2, 0, 1, 1));
}

TEST_P(PatternTest, SummarisesItself) {
  EXPECT_EQ(Pattern::sliding_window(128, 64, 0).summary(),
            "128 x 128, window -64..+0, nnz 6240 (38.1% full), 1 to 65 in a row, 100% in dense "
            "tiles on the CPU");
  EXPECT_THAT(csr({0}, {}, {0, 7}).summary(), HasSubstr("0 x 7, nnz 0"));
}

TEST_P(PatternTest, ThreadsThatRaceGetOneLayout) {
  const Pattern pattern = mixed().pattern;
  const attention::Layout* theirs = nullptr;
  std::thread other([&] { theirs = &pattern.plan()->layout(context, Lines::kColumns); });
  const attention::Layout* ours = &pattern.plan()->layout(context, Lines::kColumns);
  other.join();
  EXPECT_EQ(ours, theirs);
}

TEST_P(PatternTest, RefusesMalformedCsr) {
  EXPECT_ERROR(IndexError, "below 4, got 4 at element 1", csr({0, 1, 2}, {0, 4}, {2, 4}));
  EXPECT_ERROR(IndexError, "got -1", csr({0, 1, 2}, {-1, 0}, {2, 4}));
  EXPECT_ERROR(ValueError, "must not decrease, got 1 after 2", csr({0, 2, 1}, {0, 1}, {2, 4}));
  EXPECT_ERROR(ValueError, "length of columns, 2, got 3", csr({0, 1, 3}, {0, 1}, {2, 4}));
  EXPECT_ERROR(ValueError, "length of columns, 2, got 1", csr({0, 1, 1}, {0, 1}, {2, 4}));
  EXPECT_ERROR(ValueError, "start at 0, got 1", csr({1, 1, 2}, {0, 1}, {2, 4}));
  EXPECT_ERROR(ValueError, "offsets must have shape [4]", csr({0, 1, 2}, {0, 1}, {3, 4}));
}

TEST_P(PatternTest, RefusesOtherBadArguments) {
  const Tensor one = indices({0});
  const Tensor mask = upload(context, {1, 1, 1, 0}, {2, 1, 2});
  EXPECT_ERROR(IndexError, "rows must be", from_edges({2}, {0}, {2, 2}));
  EXPECT_ERROR(ValueError, "shape must be [rows, columns]", from_edges({0}, {0}, {2, -1}));
  EXPECT_ERROR(ValueError, "at most 268435456 rows", from_edges({0}, {0}, {INT64_MAX, 1}));
  EXPECT_ERROR(ValueError, "columns must have shape [1]",
               Pattern::from_edges(context, one, indices({0, 0}), {1, 1}));
  EXPECT_ERROR(TypeError, "int32 or int64", Pattern::from_edges(context, mask, one, {1, 1}));
  EXPECT_ERROR(ValueError, "equally many entries", Pattern::from_dense(context, mask));
  EXPECT_ERROR(ValueError, "only 0 and 1, where 1 keeps an entry, got -0.5 at element 1",
               Pattern::from_dense(context, upload(context, {0, -0.5}, {1, 2})));
  EXPECT_ERROR(ValueError, "block_size", Pattern::blocks(context, mask, {0, 1}));
  EXPECT_ERROR(ValueError, "within the last", Pattern::blocks(context, mask, {2, 2}, {2, 2}));
  EXPECT_ERROR(ValueError, "at least 0", Pattern::sliding_window(4, -1, 0));
  EXPECT_ERROR(IndexError, "global_tokens", Pattern::sliding_window(4, 1, 0, {4}));
}

SKERRY_TEST_ON(places(), PatternTest);

}  // namespace
}  // namespace skerry::testing
