#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/math.h"
#include "ops/primitives.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"

namespace skerry {
namespace {

/// More buckets than this and the lines being filled no longer fit in the L1 and L2 caches.
constexpr int kMaxDigitBits = 11;
constexpr int64_t kLeastPiece = 4096;

struct Columns {
  uint64_t* keys;
  int32_t* values;  // Null if there are none.
};

/// A least-significant-digit radix sort, each pass in parallel over pieces of the input. It is
/// stable, so the pieces leave no trace.
///
/// Where a key leaves room, its value travels in its high bits between the first pass and the last,
/// which halves the lines that a pass is filling.
struct RadixSort {
  RadixSort(int64_t count, int bits)
      : size(count),
        passes(static_cast<int>(ceil_div(bits, kMaxDigitBits))),
        digit_bits(static_cast<int>(ceil_div(bits, passes))),
        buckets(int64_t{1} << digit_bits),
        piece(std::max(kLeastPiece, ceil_div(count, get_num_threads()))),
        pieces(ceil_div(count, piece)),
        joins(bits < 32) {}

  /// `cursors` has an entry for each piece and bucket.
  void run_pass(int pass, Columns from, Columns to, int32_t* cursors) const {
    const bool has_values = from.values != nullptr;
    const bool is_joined = joins && has_values && pass > 0;
    const bool stays_joined = joins && has_values && pass + 1 < passes;
    const auto digit = [shift = pass * digit_bits, mask = buckets - 1,
                        own = joins ? UINT32_MAX : UINT64_MAX](uint64_t key) {
      return ((key & own) >> shift) & mask;
    };
    parallel_for(size, piece, [&](int64_t begin, int64_t end) {
      int32_t* counts = cursors + begin / piece * buckets;
      std::fill_n(counts, buckets, 0);
      for (int64_t i = begin; i < end; ++i) ++counts[digit(from.keys[i])];
    });
    int32_t total = 0;
    for (int64_t bucket = 0; bucket < buckets; ++bucket) {
      for (int64_t i = bucket; i < pieces * buckets; i += buckets) {
        total += std::exchange(cursors[i], total);
      }
    }
    parallel_for(size, piece, [&](int64_t begin, int64_t end) {
      int32_t* next = cursors + begin / piece * buckets;
      // The compiler makes a loop for each case.
      const auto move = [=](bool reads_value, bool writes_value, bool joins_value) {
        for (int64_t i = begin; i < end; ++i) {
          const uint64_t key = from.keys[i];
          const int32_t value = reads_value ? from.values[i] : static_cast<int32_t>(key >> 32);
          const int32_t place = next[digit(key)]++;
          // Extending the sign brings `kNone` back.
          const uint64_t alone = writes_value && !reads_value ? static_cast<int32_t>(key) : key;
          to.keys[place] =
              joins_value ? (key & UINT32_MAX) | static_cast<uint64_t>(value) << 32 : alone;
          if (writes_value) to.values[place] = value;
        }
      };
      move(has_values && !is_joined, has_values && !stays_joined, stays_joined);
    });
  }

  int64_t size;
  int passes;
  int digit_bits;
  int64_t buckets;
  int64_t piece;
  int64_t pieces;
  bool joins;
};

}  // namespace

void sort_by_key(OnCpu /*on*/, const Context& context, Buffer<uint64_t>& keys,
                 Buffer<int32_t>& values, int bits) {
  const RadixSort sort(keys.size(), bits);
  Buffer<uint64_t> other_keys(context, keys.size());
  Buffer<int32_t> other_values(context, values.size());
  Buffer<int32_t> cursors(context, sort.pieces * sort.buckets);
  const Operation operation(context.stream(), "sort",
                            std::array{access_of(keys.view()), access_of(values.view())});
  for (int pass = 0; pass < sort.passes; ++pass) {
    detail::enqueue(context.stream(),
                    [sort, pass, from = Columns{keys.data(), values.data()},
                     to = Columns{other_keys.data(), other_values.data()},
                     scratch = cursors.data()] { sort.run_pass(pass, from, to, scratch); });
    std::swap(keys, other_keys);
    std::swap(values, other_values);
  }
}

void exclusive_scan(OnCpu /*on*/, const Context& context, BufferView<int32_t> values) {
  const Operation operation(context.stream(), "scan", std::array{access_of(values)});
  // One thread does a billion a second, far more than the steps on either side.
  detail::enqueue(context.stream(), [values] {
    std::exclusive_scan(values.data(), values.data() + values.size(), values.data(), 0);
  });
}

}  // namespace skerry
