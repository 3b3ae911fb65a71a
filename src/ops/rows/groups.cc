// One source for both platforms.
#include "ops/rows/groups.h"

#include <array>
#include <bit>

#include "base/math.h"
#include "ops/primitives.h"
#include "ops/rows/operands.h"
#include "skerry/dense/copy.h"
#include "skerry/runtime/for_range.h"

namespace skerry::rows {
namespace {

/// For loops that take about a nanosecond an index.
constexpr int64_t kGrain = 16384;

struct Verdict {
  uint64_t first_outside;
  uint64_t first_unordered;
};

/// Each call takes a run of ids.
template <class Index>
struct CheckIds {
  SKERRY_HOST_DEVICE void operator()(int64_t i, Verdict* verdict) const {
    const int64_t end = std::min((i + 1) * run, count);
    // A sign bit is set for an id outside. Without a branch, the compiler vectorises this.
    uint64_t signs = 0;
    for (int64_t k = i * run; k < end; ++k) {
      const auto id = static_cast<uint64_t>(int64_t{ids[k]});
      signs |= id | (limit - 1 - id);
    }
    for (int64_t k = i * run; signs >> 63 != 0 && k < end; ++k) {
      if (ids[k] < 0 || ids[k] >= limit) return lower_to(&verdict->first_outside, k);
    }
    if (!is_unset(&verdict->first_unordered)) return;
    for (int64_t k = std::max<int64_t>(i * run, 1); k < end; ++k) {
      if (ids[k - 1] >= ids[k]) return lower_to(&verdict->first_unordered, k);
    }
  }

  SKERRY_HOST_DEVICE static bool is_unset(const uint64_t* field) {
#ifdef __CUDA_ARCH__
    return *static_cast<const volatile uint64_t*>(field) == kNone;
#else
    return __atomic_load_n(field, __ATOMIC_RELAXED) == kNone;
#endif
  }

  const Index* ids;
  int64_t count;
  int64_t run;
  int64_t limit;
};

struct NotePlace {
  SKERRY_HOST_DEVICE void operator()(int64_t k, const int64_t* rows, int32_t* places) const {
    places[rows[k]] = static_cast<int32_t>(k);
  }
};

/// Skipped entries get the key `height`, and so sort last.
struct MakeKey {
  SKERRY_HOST_DEVICE void operator()(int64_t k, uint64_t* keys, int32_t* order) const {
    keys[k] = ids[k] == skipped ? height : ids[k];
    order[k] = static_cast<int32_t>(k);
  }

  Indices ids;
  int64_t height;
  int64_t skipped;
};

/// Sorted keys, with `height` past their end and no key at all before their start.
struct Keys {
  SKERRY_HOST_DEVICE uint64_t at(int64_t k) const { return k < count ? keys[k] : height; }
  SKERRY_HOST_DEVICE bool changes_at(int64_t k) const { return k == 0 || at(k) != keys[k - 1]; }

  const uint64_t* keys;
  int64_t count;
  uint64_t height;
};

struct MarkStart {
  SKERRY_HOST_DEVICE void operator()(int64_t k, Keys keys, int32_t* marks) const {
    marks[k] = static_cast<int32_t>(keys.changes_at(k)) & (keys.at(k) != keys.height ? 1 : 0);
  }
};

struct ListGroup {
  SKERRY_HOST_DEVICE void operator()(int64_t k, Keys keys, const int32_t* groups, int32_t* starts,
                                     int64_t* rows) const {
    if (!keys.changes_at(k)) return;
    starts[groups[k]] = static_cast<int32_t>(k);
    if (keys.at(k) != keys.height) rows[groups[k]] = static_cast<int64_t>(keys.at(k));
  }
};

template <class Sum>
struct Arrange {
  SKERRY_HOST_DEVICE void operator()(int64_t k, const int32_t* order, int32_t* rows,
                                     Sum* weights) const {
    rows[k] = static_cast<int32_t>(terms.rows[order[k]]);
    if (terms.weights != nullptr) weights[k] = static_cast<const Sum*>(terms.weights)[order[k]];
  }

  Terms terms;
};

}  // namespace

bool check_range(std::string_view op, const Context& context, std::string_view name,
                 const Tensor& ids, int64_t limit) {
  if (ids.size() == 0) return true;
  auto found = new_verdict<Verdict>(context);
  const TensorOperation operation(context.stream(), op, {&ids}, {});
  const int64_t run = context.device() == cpu() ? 1024 : 1;
  visit_dtype<int32_t, int64_t>(ids.dtype(), [&]<class Index>() {
    for_range(context.stream(), {ceil_div(ids.size(), run), op, 4 * kGrain / run},
              CheckIds<Index>{ids.data<Index>(), ids.size(), run, limit}, found.view());
  });
  const Verdict verdict = read_element(context, found.view());
  if (verdict.first_outside != kNone) {
    fail<IndexError>(op, "{} must be in [0, {}), got {} at position {}", name, limit,
                     read_index(context, ids, verdict.first_outside), verdict.first_outside);
  }
  return verdict.first_unordered == kNone;
}

int64_t read_index(const Context& context, const Tensor& ids, uint64_t position) {
  const Tensor wide = astype(context, ids, DType::kInt64);
  return read_element(context, wide.view<int64_t>(), static_cast<int64_t>(position));
}

Tensor places_of_rows(std::string_view op, const Context& context, const Tensor& rows,
                      int64_t height) {
  Tensor places = Tensor::empty(context, {height}, DType::kInt32);
  fill8_async(context.stream(), places.view<int32_t>(), 0xff);
  const TensorOperation operation(context.stream(), op, {&rows}, {&places});
  for_range(context.stream(), {rows.size(), op}, NotePlace{}, rows.view<const int64_t>(),
            places.view<int32_t>());
  return places;
}

void sum_segments(std::string_view op, const Context& context, const Terms& terms,
                  const Segments& segments, const SumOutput& output) {
  if (segments.count == 0 || terms.width == 0) return;
  const DType stored = terms.source.first.dtype;
  const DType dtype = stored == DType::kUInt8 ? DType::kFloat32 : stored;
  std::array<Tensor, kChunkLevels> memory;
  ChunkSums chunks;
  for (int level = 0; level < kChunkLevels; ++level) {
    const int64_t span = kChunk << (kChunkBits * level);
    if (terms.count < span) break;
    const int64_t count = ceil_div(terms.count, span);
    memory[level] = Tensor::empty(context, {count, terms.width}, sum_dtype(dtype));
    chunks.levels[level] = matrix_of(memory[level]);
    launch(context, {op, dtype, count, terms.width, kChunk},
           SumChunks{terms, segments, chunks, level});
  }
  launch(context, {op, dtype, segments.count, terms.width, terms.count / segments.count},
         SumSegments{terms, segments, chunks, output});
}

Groups::Groups(std::string_view op, const Context& context, const Tensor& ids, int64_t height,
               int64_t skipped)
    : op_(op), context_(context), height_(height), order_(context, ids.size()) {
  const Stream& stream = context.stream();
  const int64_t count = ids.size();
  const TensorOperation operation(stream, op, {&ids}, {});
  Buffer<uint64_t> sorted(context, count);
  for_range(stream, {count, op, kGrain}, MakeKey{indices_of(ids), height, skipped}, sorted.view(),
            order_.view());
  sort_by_key(context, sorted, order_, static_cast<int>(std::bit_width<uint64_t>(height)));

  const Keys keys{sorted.data(), count, static_cast<uint64_t>(height)};
  Buffer<int32_t> groups(context, count + 1);
  for_range(stream, {count + 1, op, kGrain}, MarkStart{}, keys, groups.view());
  exclusive_scan(context, groups);
  rows_ = Tensor::empty(context, {read_element(context, groups.view(), count)}, DType::kInt64);
  starts_ = Buffer<int32_t>(context, rows_.size() + 1);
  for_range(stream, {count + 1, op, kGrain}, ListGroup{}, keys, groups.const_view(), starts_.view(),
            rows_.view<int64_t>());
}

SelectedRows Groups::sum(const Terms& terms, const Dims& row_shape, DType dtype, bool mean) const {
  Dims shape = row_shape;
  shape.insert(shape.begin(), rows_.size());
  SelectedRows result;
  result.rows_ = rows_.as_read_only();
  result.values_ = Tensor::empty(context_, shape, dtype);
  result.height_ = height_;
  const TensorOperation operation(context_.stream(), op_, {}, {&result.values_});
  sum_in_order(terms, {.out = matrix_of(result.values_), .mean = mean});
  return result;
}

void Groups::sum_into(const Terms& terms, const Tensor& table) const {
  const TensorOperation operation(context_.stream(), op_, {}, {&table});
  sum_in_order(terms, {.out = matrix_of(table), .rows = rows_.data<int64_t>()});
}

void Groups::sum_in_order(Terms terms, const SumOutput& output) const {
  Buffer<int32_t> rows;
  Tensor weights;
  if (terms.rows.data == nullptr) {
    terms.rows = order_.data();
  } else {
    const bool is_weighted = terms.weights != nullptr;
    rows = Buffer<int32_t>(context_, terms.count);
    weights = Tensor::empty(context_, {is_weighted ? terms.count : 0},
                            sum_dtype(terms.source.first.dtype));
    visit_dtype<float, double>(weights.dtype(), [&]<class Sum>() {
      for_range(context_.stream(), {terms.count, op_, kGrain}, Arrange<Sum>{terms}, order_.view(),
                rows.view(), weights.view<Sum>());
    });
    terms.rows = rows.data();
    if (is_weighted) terms.weights = weights.raw_data();
  }
  sum_segments(op_, context_, terms, {starts_.data(), rows_.size()}, output);
}

}  // namespace skerry::rows
