// What the gather engine's three passes of attention share. They get the same bits for a score.
#pragma once

#include <algorithm>

#include "ops/attention/cuda/gather.cuh"

namespace skerry::attention::gpu {

/// Edge vectors need no other layout here, since a team can walk a tile's bits.
inline Route attention_route(const Context& context, const Plan& plan, const Attention& in,
                             Lines lines, int64_t width, bool has_per_entry_arrays) {
  return {.layout = plan.layout(context, lines),
          .slices = in.slices,
          .group = lines == Lines::kRows ? 1 : in.group,
          .width = width,
          .lanes = team_size(in.dtype, std::max(in.key_width, in.value_width)),
          .needs_entries = has_per_entry_arrays || in.bias || in.edge_keys || in.edge_values ||
                           in.dropout.is_on()};
}

template <class T, Lines kWalked>
struct Scorer : SliceOperands<T> {
  using Sum = Wide<T>;
  static constexpr Lines kLines = kWalked;

  __device__ Scorer(const Attention& problem, const Seat& at)
      : SliceOperands<T>(problem, at.slice), seat(at) {}

  /// by_row[i]·(by_column[j] + edges[e]), which means nothing outside `live`.
  __device__ __forceinline__ Each<Sum> products(const ChunkedRows<T>& by_row,
                                                const ChunkedRows<T>& by_column,
                                                const Vectors& edges, int64_t width,
                                                const Batch& batch, unsigned live) const {
    constexpr bool kByRow = kLines == Lines::kRows;
    Each<Sum> sums = partial_dots(seat.team, kByRow ? by_row : by_column, seat.line,
                                  kByRow ? by_column : by_row, batch.neighbours<kLines>(), live);
    if (edges) {
      const Rows<T> by_entry(edges, seat.slice, width);
      seat.team.for_each_chunk(by_row.chunks, [&](int chunk) {
        const Each<uint4> a = load_each(by_row, batch.rows, live, chunk);
        const Each<uint4> b = load_each(by_entry, batch.entries, live, chunk);
        sums = each([&](int i) { return Share<T>::of(a[i]).add_dot(Share<T>::of(b[i]), sums[i]); });
      });
    }
    return seat.team.sum(sums);
  }

  /// Sets `live` to the entries that are not removed. The others get `kNoScore`.
  __device__ __forceinline__ Each<Sum> score(const Batch& batch, unsigned& live) const {
    const Attention& problem = this->in;
    Each<Sum> bias;
    live = batch.find_live(problem, seat.slice, bias);
    const Each<Sum> dots =
        products(this->q(), this->k(), problem.edge_keys, problem.key_width, batch, live);
    const auto scale = static_cast<Sum>(problem.scale);
    return each(
        [&](int i) { return has_bit(live, i) ? fma(scale, dots[i], bias[i]) : kNoScore<Sum>; });
  }

  /// Writes this lane's chunk of the line.
  __device__ __forceinline__ void write(const Rows<T>& to, const Share<T>& sum, Sum factor) const {
    if (seat.chunk < to.chunks) to.store(seat.line, seat.chunk, sum.times(factor).rounded());
  }

  Seat seat;
};

}  // namespace skerry::attention::gpu
