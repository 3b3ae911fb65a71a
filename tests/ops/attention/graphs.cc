#include "ops/attention/graphs.h"

#include <algorithm>
#include <utility>

#include "base/math.h"
#include "skerry/runtime/parallel.h"

namespace skerry::testing {

reference::EdgeLists Graph::for_slices(const Dims& members) const {
  const int64_t nnz = pattern.nnz();
  reference::EdgeLists edges{
      std::ssize(members), pattern.num_rows(), pattern.num_columns(), nnz, {}, {}};
  for (const int64_t member : members) {
    for (int64_t e = member * nnz; e < (member + 1) * nnz; ++e) {
      edges.rows.push_back(rows[e]);
      edges.columns.push_back(columns[e]);
    }
  }
  return edges;
}

Graph GraphTest::from_edges(const Dims& rows, const Dims& columns, const Dims& shape,
                            const Dims& batch) const {
  Dims index_shape = batch;
  index_shape.push_back(std::ssize(rows) / *checked_product(batch));
  return {Pattern::from_edges(context, upload_indices(context, rows, index_shape),
                              upload_indices(context, columns, index_shape, DType::kInt64), shape),
          rows, columns};
}

Graph GraphTest::scattered(int64_t rows, int64_t columns, int64_t nnz, const Dims& batch) {
  Dims row_of(*checked_product(batch, nnz));
  Dims column_of(row_of.size());
  for (int64_t& row : row_of) row = random_int(random, 0, rows - 1);
  for (int64_t& column : column_of) column = random_int(random, 0, columns - 1);
  return from_edges(row_of, column_of, {rows, columns}, batch);
}

Graph GraphTest::mixed(bool hubs, const Dims& batch) {
  const int64_t rows = is_small() ? 70 : 150;
  const int64_t columns = is_small() ? 140 : 333;
  const int64_t reach = is_small() ? 8 : 45;
  const int64_t hub = !hubs ? 0 : is_small() ? 400 : 2500;
  Dims row_of;
  Dims column_of;
  for (int64_t member = 0; member < *checked_product(batch); ++member) {
    std::vector<std::pair<int64_t, int64_t>> edges;
    const auto add = [&](int64_t row, int64_t column) {
      edges.emplace_back(row == 1 ? 0 : row, column == 2 ? 3 : column);
    };
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = std::max<int64_t>(row - reach, 0); column <= row + reach; ++column) {
        add(row, random_int(random, 0, 9) > 0 ? column : random_int(random, 0, columns - 1));
      }
    }
    for (int64_t i = 0; i < hub; ++i) {
      add(5, random_int(random, 0, 40));
      add(random_int(random, 0, rows - 1), 7);
    }
    std::ranges::shuffle(edges, random);
    for (const auto& [row, column] : edges) {
      row_of.push_back(row);
      column_of.push_back(column);
    }
  }
  return from_edges(row_of, column_of, {rows, columns}, batch);
}

Graph GraphTest::listed(const Pattern& pattern) const {
  const Pattern::Edges edges = pattern.edges(context);
  return {pattern, download_indices(edges.rows), download_indices(edges.columns)};
}

std::vector<Tensor> repeatably(const Device& device,
                               const std::function<std::vector<Tensor>()>& run) {
  const int original_threads = get_num_threads();
  set_num_threads(1);
  std::vector<Tensor> first = run();
  for (int threads = 2; threads <= (device == cpu() ? 3 : 2); ++threads) {
    first.front().stream().synchronize();
    set_num_threads(threads);
    const std::vector<Tensor> again = run();
    for (size_t i = 0; i < first.size(); ++i) {
      EXPECT_TRUE(download(again[i]) == download(first[i]))
          << "result " << i << " has other bits with " << threads << " threads";
    }
  }
  set_num_threads(original_threads);
  return first;
}

}  // namespace skerry::testing
