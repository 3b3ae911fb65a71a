#include "runtime/libraries/philox.h"

// Its SSE types are of no use here, and cost more to compile than all the rest.
#define R123_USE_SSE 0
#include <Random123/philox.h>

#include <cmath>
#include <string_view>
#include <type_traits>

#include "base/math.h"
#include "skerry/runtime/for_range.h"

namespace skerry {
namespace {

using Block = philox4x32_ctr_t;

template <class T>
constexpr int kPerBlock = sizeof(Block) / sizeof(T);

SKERRY_HOST_DEVICE inline uint64_t top_53_bits(const Block& block, int pair) {
  return (uint64_t{block.v[2 * pair + 1]} << 32 | block.v[2 * pair]) >> 11;
}

/// Every step is exact, so that no processor can round it differently.
template <class T>
SKERRY_HOST_DEVICE T uniform(const Block& block, int lane) {
  if constexpr (std::is_same_v<T, float>) {
    return static_cast<float>(block.v[lane] >> 8) * 0x1p-24F;
  } else if constexpr (std::is_same_v<T, double>) {
    return static_cast<double>(top_53_bits(block, lane)) * 0x1p-53;
  } else {
    return block.v[lane];
  }
}

/// In (0, 1], for a logarithm. A float takes all 32 bits, which lengthens the normal's tails.
template <class T>
SKERRY_HOST_DEVICE T positive_uniform(const Block& block, int lane) {
  if constexpr (std::is_same_v<T, float>) {
    return (static_cast<float>(block.v[lane]) + 1) * 0x1p-32F;
  } else {
    return static_cast<double>(top_53_bits(block, lane) + 1) * 0x1p-53;
  }
}

template <class T>
struct Uniform {
  SKERRY_HOST_DEVICE void operator()(const Block& block, T* values) const {
    for (int lane = 0; lane < kPerBlock<T>; ++lane) values[lane] = uniform<T>(block, lane);
  }
};

/// The Box-Muller transform.
template <class T>
struct Normal {
  T mean;
  T stddev;

  SKERRY_HOST_DEVICE void operator()(const Block& block, T* values) const {
    constexpr T kTurn = static_cast<T>(6.283185307179586);
    for (int lane = 0; lane < kPerBlock<T>; lane += 2) {
      const T radius = std::sqrt(-2 * std::log(positive_uniform<T>(block, lane)));
      const T angle = kTurn * uniform<T>(block, lane + 1);
      values[lane] = mean + stddev * (radius * std::cos(angle));
      values[lane + 1] = mean + stddev * (radius * std::sin(angle));
    }
  }
};

template <class T, class Distribution>
struct FillBlock {
  RandomState state;
  int64_t size;
  Distribution distribution;

  SKERRY_HOST_DEVICE void operator()(int64_t index, T* out) const {
    const auto low = [](uint64_t bits) { return static_cast<uint32_t>(bits); };
    const uint64_t offset = state.offset + index;
    const Block counter{
        {low(offset), low(offset >> 32), low(state.subsequence), low(state.subsequence >> 32)}};
    const philox4x32_key_t key{{low(state.seed), low(state.seed >> 32)}};
    T values[kPerBlock<T>];
    distribution(philox4x32_R(10, counter, key), values);
    const int64_t first = index * kPerBlock<T>;
    for (int lane = 0; lane < kPerBlock<T>; ++lane) {
      if (first + lane < size) out[first + lane] = values[lane];
    }
  }
};

template <class T, class Distribution>
RandomState fill(const Stream& stream, std::string_view op, BufferView<T> out, RandomState state,
                 Distribution distribution) {
  constexpr int64_t kBlocksPerPiece = 2048;
  const int64_t blocks = ceil_div(out.size(), kPerBlock<T>);
  for_range(stream, {blocks, op, kBlocksPerPiece},
            FillBlock<T, Distribution>{state, out.size(), distribution}, out);
  state.offset += blocks;
  return state;
}

}  // namespace

template <class T>
RandomState detail::queue_uniform(const Stream& stream, BufferView<T> out, RandomState state) {
  return fill(stream, "fill_uniform", out, state, Uniform<T>{});
}

template <class T>
RandomState detail::queue_normal(const Stream& stream, BufferView<T> out, RandomState state, T mean,
                                 T stddev) {
  return fill(stream, "fill_normal", out, state, Normal<T>{mean, stddev});
}

template RandomState detail::queue_uniform(const Stream&, BufferView<uint32_t>, RandomState);
template RandomState detail::queue_uniform(const Stream&, BufferView<float>, RandomState);
template RandomState detail::queue_uniform(const Stream&, BufferView<double>, RandomState);
template RandomState detail::queue_normal(const Stream&, BufferView<float>, RandomState, float,
                                          float);
template RandomState detail::queue_normal(const Stream&, BufferView<double>, RandomState, double,
                                          double);

}  // namespace skerry
