#include <algorithm>
#include <bit>
#include <vector>

#include "ops/attention/convert.h"
#include "ops/attention/cuda/entries.h"
#include "ops/cuda/launch.cuh"
#include "ops/cuda/search.cuh"
#include "ops/cuda/wide_scan.h"
#include "tensor/operands.h"

namespace skerry::attention::gpu {
namespace {

/// Reading first spares most threads the atomic.
__device__ void set_flag(uint32_t* flag) {
  if (*static_cast<volatile uint32_t*>(flag) == 0) atomicOr(flag, 1U);
}

struct Given {
  __device__ int64_t below(int64_t index, int64_t limit) const {
    if (index >= 0 && index < limit) return index;
    set_flag(&flags->is_wrong);
    return 0;
  }

  const int64_t* first;
  const int64_t* second;
  int64_t rows;
  int64_t columns;
  int64_t nnz;
  IndexFlags* flags;
};

Entries entries_of_ranges(const Context& context, const Given& given) {
  Entries entries{true, {context, given.rows + 1}, {context, given.rows}};
  int64_t* lengths = entries.row_starts.data();
  int32_t* firsts = entries.columns.data();
  for_each_index(context, kPlanOp, given.rows + 1, [=] __device__(int64_t row) {
    lengths[row] = 0;
    if (row == given.rows) return;
    firsts[row] = static_cast<int32_t>(given.below(given.first[row], given.columns + 1));
    lengths[row] =
        std::max<int64_t>(given.below(given.second[row], given.columns + 1) - firsts[row], 0);
  });
  exclusive_scan(OnCuda{}, context, entries.row_starts.view());
  return entries;
}

void check_offsets(const Context& context, const Given& given, int64_t members) {
  for_each_index(context, kPlanOp, members * (given.rows + 1), [=] __device__(int64_t i) {
    const int64_t row = i % (given.rows + 1);
    const int64_t offset = given.first[i];
    const bool is_right = row == 0 ? offset == 0 : offset >= given.first[i - 1];
    if (!is_right || (row == given.rows && offset != given.nnz)) set_flag(&given.flags->is_wrong);
  });
}

/// A key is a stacked row, and then `column_bits` of a column.
struct SortedKeys {
  Buffer<uint64_t> keys;
  Buffer<int32_t> numbers;
  int column_bits;
};

SortedKeys sort_keys(const Context& context, const Given& given, int64_t members, bool is_csr) {
  const auto bits_for = [](int64_t count) -> int { return std::bit_width<uint64_t>(count - 1); };
  const int64_t count = members * given.nnz;
  const int bits = bits_for(given.columns);
  SortedKeys sorted{{context, count}, {context, count}, bits};
  uint64_t* keys = sorted.keys.data();
  int32_t* numbers = sorted.numbers.data();
  for_each_index(context, kPlanOp, count, [=] __device__(int64_t i) {
    const int64_t member = i / given.nnz;
    const int64_t number = i % given.nnz;
    const auto ends_later = [&](int64_t row) {
      return given.first[member * (given.rows + 1) + row + 1] > number;
    };
    const int64_t row = is_csr ? first_where<int64_t>(0, given.rows - 1, ends_later)
                               : given.below(given.first[i], given.rows);
    keys[i] = (member * given.rows + row) << bits | given.below(given.second[i], given.columns);
    numbers[i] = static_cast<int32_t>(number);
  });
  sort_by_key(OnCuda{}, context, sorted.keys, sorted.numbers,
              std::max(bits + bits_for(members * given.rows), 1));
  return sorted;
}

/// Moves each row's repeats to its end.
Entries entries_of_keys(const Context& context, const Given& given, int64_t members,
                        const SortedKeys& sorted) {
  const int64_t count = sorted.keys.size();
  const uint64_t* keys = sorted.keys.data();
  const int bits = sorted.column_bits;
  Entries entries{false, {context, members * given.rows + 1}, {context, count}, {context, count}};
  int64_t* starts = entries.row_starts.data();
  for_each_index(context, kPlanOp, entries.row_starts.size(), [=] __device__(int64_t row) {
    starts[row] = first_where<int64_t>(
        0, count, [&](int64_t i) { return static_cast<int64_t>(keys[i] >> bits) >= row; });
  });

  Buffer<int32_t> repeats(context, count);
  int32_t* so_far = repeats.data();  // After the scan, the repeats up to and with each key.
  for_each_index(context, kPlanOp, count, [=] __device__(int64_t i) {
    so_far[i] = i + 1 < count && keys[i + 1] == keys[i] ? 1 : 0;
  });
  exclusive_scan(OnCuda{}, context, repeats.view());

  const int32_t* sorted_numbers = sorted.numbers.data();
  int32_t* columns = entries.columns.data();
  int32_t* numbers = entries.numbers.data();
  for_each_index(context, kPlanOp, count, [=] __device__(int64_t i) {
    const int64_t first = starts[keys[i] >> bits];
    const int64_t last = starts[(keys[i] >> bits) + 1] - 1;
    const bool is_repeat = i > first && keys[i - 1] == keys[i];
    const int64_t position =
        is_repeat ? last - (so_far[last] - so_far[i]) : i - (so_far[i] - so_far[first]);
    columns[position] = static_cast<int32_t>(keys[i] & ((uint64_t{1} << bits) - 1));
    numbers[position] = sorted_numbers[i];
    if (sorted_numbers[i] != position % given.nnz) set_flag(&given.flags->is_shuffled);
  });
  return entries;
}

template <class T>
std::vector<T> on_host(const Stream& stream, const Buffer<T>& buffer) {
  std::vector<T> values(buffer.size());
  copy(stream, buffer, values);
  return values;
}

}  // namespace

Entries sort_entries(const Context& context, const PatternShape& shape,
                     const PatternIndices& indices, IndexFlags* flags) {
  const Tensor first = packed(context, as_dtype(context, indices.first, DType::kInt64));
  const Tensor second = packed(context, as_dtype(context, indices.second, DType::kInt64));
  const TensorOperation operation(context.stream(), kPlanOp, {&first, &second}, {});
  const Given given{first.data<int64_t>(), second.data<int64_t>(), shape.rows,
                    shape.columns,         second.shape().back(),  flags};
  if (indices.form == PatternIndices::Form::kRanges) return entries_of_ranges(context, given);
  const bool is_csr = indices.form == PatternIndices::Form::kCsr;
  if (is_csr) check_offsets(context, given, shape.members);
  return entries_of_keys(context, given, shape.members,
                         sort_keys(context, given, shape.members, is_csr));
}

Runs download(const Entries& entries) {
  const Stream stream(entries.row_starts.device());  // The builder's may be busy, or captured.
  const std::vector<int64_t> starts = on_host(stream, entries.row_starts);
  const std::vector<int32_t> columns = on_host(stream, entries.columns);
  Runs runs;
  runs.entries = on_host(stream, entries.numbers);
  for (size_t row = 0; row + 1 < starts.size(); ++row) {
    if (entries.are_ranges) {
      runs.add(columns[row], columns[row] + starts[row + 1] - starts[row]);
    } else {
      for (int64_t i = starts[row]; i < starts[row + 1]; ++i) runs.add(columns[i], columns[i] + 1);
    }
    runs.close_row();
  }
  return runs;
}

}  // namespace skerry::attention::gpu
