// The ways to build a pattern. Each checks its arguments and turns them into runs.
#include <algorithm>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "base/check.h"
#include "base/math.h"
#include "base/visit_dtype.h"
#include "ops/attention/convert.h"
#include "ops/attention/plan.h"
#include "skerry/attention/pattern.h"
#include "skerry/runtime/parallel.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

using attention::PatternIndices;
using attention::PatternShape;
using attention::Plan;
using attention::Runs;
using Form = PatternIndices::Form;

/// Packed, and ready to read.
Tensor on_host(const Context& context, const Tensor& tensor) {
  Tensor host = tensor.to(context).to(Context());
  context.stream().synchronize();
  return host;
}

void check_indices(std::string_view op, const Context& context, std::string_view name,
                   const Tensor& indices) {
  Arguments(op, context).check_device(name, indices.device());
  check_dtype<int32_t, int64_t>(op, name, indices.dtype());
  if (indices.ndim() == 0) fail(op, "{} must have at least 1 axis, got shape []", name);
  if (indices.size() > kMaxPatternRuns) {
    fail(op, "{} may have at most {} elements, got {}", name, kMaxPatternRuns, indices.size());
  }
}

/// Null if the host is to plan.
std::shared_ptr<Plan> planned_on_gpu(std::string_view op, const Context& context,
                                     const PatternShape& shape, const PatternIndices& indices) {
  auto on_gpu = visit_platform(
      context, [&](auto on) { return attention::plan_on_gpu(on, op, context, shape, indices); });
  return on_gpu ? std::make_shared<Plan>(shape, std::move(on_gpu)) : nullptr;
}

/// A copy, so that what has been checked cannot change.
Dims read_indices(const Context& context, const Tensor& indices) {
  const Tensor host = on_host(context, indices);
  return visit_dtype<int32_t, int64_t>(host.dtype(), [&]<class Index>() {
    return Dims(host.data<Index>(), host.data<Index>() + host.size());
  });
}

void check_range(std::string_view op, std::string_view name, const Dims& indices, int64_t limit) {
  const auto bad = std::ranges::find_if(indices, [&](int64_t i) { return i < 0 || i >= limit; });
  if (bad != indices.end()) {
    fail<IndexError>(op, "{} must be at least 0 and below {}, got {} at element {}", name, limit,
                     *bad, bad - indices.begin());
  }
}

Dims leading_axes(const Tensor& tensor, int own_axes) {
  return {tensor.shape().begin(), tensor.shape().end() - own_axes};
}

PatternShape checked_shape(std::string_view op, const Dims& batch, const Dims& shape) {
  const bool has_batch =
      shape.size() == batch.size() + 2 && std::equal(batch.begin(), batch.end(), shape.begin());
  if ((shape.size() != 2 && !has_batch) || std::ranges::min(shape) < 0) {
    fail(op, "shape must be [rows, columns], got {}", shape);
  }
  const int64_t rows = shape[shape.size() - 2];
  const int64_t members = checked_product(batch).value_or(INT64_MAX);
  if (std::max({rows, shape.back(), int64_t{1}}) >
      kMaxPatternSide / std::max<int64_t>(members, 1)) {
    fail(op, "all members together may have at most {} rows and as many columns, got {} of {}",
         kMaxPatternSide, members, shape);
  }
  return {batch, members, rows, shape.back()};
}

void check_run_count(std::string_view op, int64_t runs) {
  if (runs > kMaxPatternRuns) {
    fail(op, "a pattern may have at most {} runs of columns, got {}", kMaxPatternRuns, runs);
  }
}

/// An entry's column and then its number, so that a row's entries sort by both.
uint64_t key_of(int64_t column, int64_t entry) {
  return static_cast<uint64_t>(column) << 32 | entry;
}
int64_t column_in(uint64_t key) { return static_cast<int64_t>(key >> 32); }

/// By column, with the repeats of a column last.
void sort_row(std::span<uint64_t> keys) {
  if (!std::ranges::is_sorted(keys)) std::ranges::sort(keys);
  const auto first_repeat = std::ranges::adjacent_find(keys, {}, column_in);
  if (first_repeat == keys.end()) return;
  std::vector<uint64_t> repeats;
  auto next = first_repeat + 1;
  for (const uint64_t key : std::span(next, keys.end())) {
    if (column_in(next[-1]) == column_in(key)) {
      repeats.push_back(key);
    } else {
      *next++ = key;
    }
  }
  std::ranges::copy(repeats, next);
}

/// `keys` has those of each stacked row's entries, from `starts[row]` on.
Runs runs_of_entries(const PatternShape& shape, const Dims& starts, std::vector<uint64_t> keys) {
  const int64_t rows = std::ssize(starts) - 1;
  const auto row_of = [&](int64_t row) {
    return std::span(keys.data() + starts[row], keys.data() + starts[row + 1]);
  };
  parallel_for(rows, 1024, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) sort_row(row_of(row));
  });
  Runs runs;
  runs.runs.reserve(keys.size());
  runs.entries.resize(keys.size());
  bool in_order = true;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t member_start = starts[row - row % shape.rows];
    for (const uint64_t key : row_of(row)) {
      const auto entry = static_cast<int32_t>(key);
      in_order = in_order && member_start + entry == runs.added;
      runs.entries[runs.added] = entry;
      runs.add(column_in(key), column_in(key) + 1);
    }
    runs.close_row();
  }
  if (in_order) runs.entries = std::vector<int32_t>();
  if (2 * runs.runs.size() < keys.size()) runs.runs.shrink_to_fit();
  return runs;
}

/// A mask as bytes on the host.
Tensor read_mask(std::string_view op, const Context& context, std::string_view name,
                 const Tensor& mask) {
  return on_host(context, attention::as_bool(op, context, name, mask));
}

void check_mask(std::string_view op, const Context& context, std::string_view name,
                const Tensor& mask) {
  Arguments(op, context).check_device(name, mask.device());
  if (mask.ndim() < 2)
    fail(op, "{} must be [..., rows, columns], got shape {}", name, mask.shape());
}

Runs runs_of_blocks(std::string_view op, const PatternShape& shape, const Tensor& layout,
                    Pattern::Extent block) {
  const int64_t block_rows = ceil_div(shape.rows, block[0]);
  const int64_t block_columns = ceil_div(shape.columns, block[1]);
  const auto height_of = [&](int64_t block_row) {
    return std::min(block[0], shape.rows - block_row % block_rows * block[0]);
  };
  Runs coarse;
  int64_t count = 0;
  const auto* keeps = static_cast<const uint8_t*>(layout.raw_data());
  for (int64_t row = 0; row < shape.members * block_rows; ++row) {
    for (int64_t column = 0; column < block_columns; ++column) {
      if (keeps[row * block_columns + column] == 0) continue;
      coarse.add(column * block[1], std::min((column + 1) * block[1], shape.columns));
    }
    coarse.close_row();
    count += std::ssize(coarse.of_row(row)) * height_of(row);
  }
  check_run_count(op, count);
  Runs runs;
  runs.runs.reserve(count);
  for (int64_t row = 0; row < coarse.stacked_rows(); ++row) {
    for (int64_t i = 0; i < height_of(row); ++i) {
      for (const attention::Run& run : coarse.of_row(row)) runs.add(run.column, run.end());
      runs.close_row();
    }
  }
  for (int64_t member = 1; member < shape.members; ++member) {
    const int64_t* starts = &runs.row_starts[member * shape.rows];
    if (starts[shape.rows] - starts[0] != runs.row_starts[shape.rows]) {
      fail(op,
           "all members must have equally many entries, got {} in the first and {} in member {}",
           runs.row_starts[shape.rows], starts[shape.rows] - starts[0], member);
    }
  }
  return runs;
}

}  // namespace

Pattern Pattern::from_csr(const Context& context, const Tensor& offsets, const Tensor& columns,
                          const Dims& shape) {
  constexpr std::string_view kOp = "Pattern.from_csr";
  check_indices(kOp, context, "offsets", offsets);
  check_indices(kOp, context, "columns", columns);
  const PatternShape checked = checked_shape(kOp, leading_axes(columns, 1), shape);
  Dims expected = checked.batch;
  expected.push_back(checked.rows + 1);
  Arguments(kOp, context).check("offsets", offsets, expected, offsets.dtype());
  if (auto plan = planned_on_gpu(kOp, context, checked, {Form::kCsr, offsets, columns})) {
    return Pattern(std::move(plan));
  }
  const Dims given = read_indices(context, offsets);
  const Dims column_of = read_indices(context, columns);
  const int64_t nnz = columns.shape().back();
  Dims starts{0};
  std::vector<uint64_t> keys(column_of.size());
  for (int64_t member = 0; member < checked.members; ++member) {
    const int64_t first = member * (checked.rows + 1);
    if (given[first] != 0) fail(kOp, "offsets must start at 0, got {}", given[first]);
    for (int64_t i = first + 1; i <= first + checked.rows; ++i) {
      if (given[i] < given[i - 1]) {
        fail(kOp, "offsets must not decrease, got {} after {} at element {}", given[i],
             given[i - 1], i);
      }
      starts.push_back(member * nnz + std::min(given[i], nnz));
    }
    if (given[first + checked.rows] != nnz) {
      fail(kOp, "offsets must end at the length of columns, {}, got {}", nnz,
           given[first + checked.rows]);
    }
    for (int64_t e = 0; e < nnz; ++e)
      keys[member * nnz + e] = key_of(column_of[member * nnz + e], e);
  }
  check_range(kOp, "columns", column_of, checked.columns);
  return Pattern(
      std::make_shared<Plan>(checked, runs_of_entries(checked, starts, std::move(keys))));
}

Pattern Pattern::from_edges(const Context& context, const Tensor& rows, const Tensor& columns,
                            const Dims& shape) {
  constexpr std::string_view kOp = "Pattern.from_edges";
  check_indices(kOp, context, "rows", rows);
  check_indices(kOp, context, "columns", columns);
  Arguments(kOp, context).check("columns", columns, rows.shape(), columns.dtype());
  const PatternShape checked = checked_shape(kOp, leading_axes(rows, 1), shape);
  if (auto plan = planned_on_gpu(kOp, context, checked, {Form::kEdges, rows, columns})) {
    return Pattern(std::move(plan));
  }
  const Dims row_of = read_indices(context, rows);
  const Dims column_of = read_indices(context, columns);
  check_range(kOp, "rows", row_of, checked.rows);
  check_range(kOp, "columns", column_of, checked.columns);

  const int64_t nnz = rows.shape().back();
  const auto for_each_entry = [&](auto use) {
    for (int64_t member = 0; member < checked.members; ++member) {
      for (int64_t e = 0, i = member * nnz; e < nnz; ++e, ++i) {
        use(member * checked.rows + row_of[i], key_of(column_of[i], e));
      }
    }
  };
  // Counted two places on, so that the cursors end up as the starts.
  Dims starts(checked.members * checked.rows + 2);
  for_each_entry([&](int64_t row, uint64_t) { ++starts[row + 2]; });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<uint64_t> keys(row_of.size());
  for_each_entry([&](int64_t row, uint64_t key) { keys[starts[row + 1]++] = key; });
  starts.pop_back();
  return Pattern(
      std::make_shared<Plan>(checked, runs_of_entries(checked, starts, std::move(keys))));
}

Pattern Pattern::from_ranges(const Context& context, const Tensor& starts, const Tensor& ends,
                             int64_t columns) {
  constexpr std::string_view kOp = "Pattern.from_ranges";
  Arguments(kOp, context).check("starts", starts, 1);
  Arguments(kOp, context).check("ends", ends, starts.shape(), ends.dtype());
  const PatternShape checked = checked_shape(kOp, {}, {starts.size(), columns});
  check_indices(kOp, context, "starts", starts);
  check_indices(kOp, context, "ends", ends);
  if (auto plan = planned_on_gpu(kOp, context, checked, {Form::kRanges, starts, ends})) {
    return Pattern(std::move(plan));
  }
  const Dims firsts = read_indices(context, starts);
  const Dims stops = read_indices(context, ends);
  check_range(kOp, "starts", firsts, columns + 1);
  check_range(kOp, "ends", stops, columns + 1);
  Runs runs;
  for (int64_t row = 0; row < checked.rows; ++row) {
    runs.add(firsts[row], stops[row]);
    runs.close_row();
  }
  return Pattern(std::make_shared<Plan>(checked, std::move(runs)));
}

Pattern Pattern::from_dense(const Context& context, const Tensor& mask) {
  constexpr std::string_view kOp = "Pattern.from_dense";
  check_mask(kOp, context, "mask", mask);
  const PatternShape checked = checked_shape(kOp, leading_axes(mask, 2), mask.shape());
  return Pattern(std::make_shared<Plan>(
      checked, runs_of_blocks(kOp, checked, read_mask(kOp, context, "mask", mask), {1, 1})));
}

Pattern Pattern::blocks(const Context& context, const Tensor& layout, Extent block_size,
                        const Dims& shape) {
  constexpr std::string_view kOp = "Pattern.blocks";
  check_mask(kOp, context, "layout", layout);
  if (std::ranges::min(block_size) < 1 || std::ranges::max(block_size) > kMaxPatternSide) {
    fail(kOp, "block_size must be from 1 to {}, got {}", kMaxPatternSide, block_size);
  }
  const PatternShape coarse = checked_shape(kOp, leading_axes(layout, 2), layout.shape());
  const PatternShape checked = checked_shape(
      kOp, coarse.batch,
      shape.empty() ? Dims{coarse.rows * block_size[0], coarse.columns * block_size[1]} : shape);
  if (ceil_div(checked.rows, block_size[0]) != coarse.rows ||
      ceil_div(checked.columns, block_size[1]) != coarse.columns) {
    fail(kOp, "shape must end within the last of {} x {} blocks of {}, got {}", coarse.rows,
         coarse.columns, fmt::join(block_size, " x "), shape);
  }
  const Tensor kept = clone(Context(), read_mask(kOp, context, "layout", layout)).as_read_only();
  return Pattern(std::make_shared<Plan>(checked, runs_of_blocks(kOp, checked, kept, block_size),
                                        Blocks{kept, block_size}));
}

Pattern Pattern::sliding_window(int64_t n, int64_t left, int64_t right, const Dims& global_tokens) {
  constexpr std::string_view kOp = "Pattern.sliding_window";
  if (n < 0 || left < 0 || right < 0) {
    fail(kOp, "n, left and right must be at least 0, got {}, {} and {}", n, left, right);
  }
  const PatternShape checked = checked_shape(kOp, {}, {n, n});
  check_range(kOp, "global_tokens", global_tokens, n);
  Dims tokens = global_tokens;
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  Runs global;
  for (const int64_t token : tokens) global.add(token, token + 1);
  check_run_count(kOp, n * (std::ssize(global.runs) + 1));

  Runs runs;
  for (int64_t row = 0; row < n; ++row) {
    const int64_t visible = right == 0 ? row + 1 : n;
    const bool is_global = std::ranges::binary_search(tokens, row);
    const int64_t first = is_global ? 0 : row - std::min(left, row);
    const int64_t end = is_global ? visible : row + 1 + std::min(right, n - 1 - row);
    for (const auto& run : global.runs) runs.add(run.column, std::min<int64_t>(run.end(), first));
    runs.add(first, end);
    for (const auto& run : global.runs) {
      runs.add(std::max<int64_t>(run.column, end), std::min<int64_t>(run.end(), visible));
    }
    runs.close_row();
  }
  return Pattern(
      std::make_shared<Plan>(checked, std::move(runs), Window{left, right, std::move(tokens)}));
}

}  // namespace skerry
