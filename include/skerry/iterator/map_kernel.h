// The part of an elementwise op that depends on its function: one loop for the CPU, and one kernel
// for CUDA. Everything else is compiled once, in the library.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include "skerry/iterator/loops.h"
#include "skerry/iterator/walk.h"
#include "skerry/iterator/words.h"
#include "skerry/runtime/for_range.h"
#include "skerry/runtime/stream.h"

namespace skerry::detail {

inline constexpr int kMaxInputs = kMaxOperands - 1;

struct MapJob {
  Walk walk;

  /// The value of each operand that is a number, as the kernel's type for it or, for halves, float.
  alignas(16) std::byte numbers[kMaxOperands][16] = {};
};

struct MapKernel {
  /// Takes `count` aligned elements without gaps from each operand. The output may be an input.
  using Loop = void(const void* function, std::byte* const* operands, int64_t count);
  /// The same for inputs whose elements are `steps` bytes apart.
  using DirectLoop = void(std::byte* const* operands, const int64_t* steps, int64_t count);
  using Launch = void(const void* function, const Stream&, std::string_view name, const MapJob&);

  std::array<DType, kMaxOperands> dtypes;  ///< To and from which the operands are converted.
  std::shared_ptr<const void> function = {};
  Loop* loop = nullptr;
  Launch* launch = nullptr;

  // Without these, such inputs are first copied into the cache for `loop`.
  DirectLoop* uniform_loop = nullptr;  ///< For one input without gaps, and another with step 0.
  DirectLoop* strided_loop = nullptr;  ///< For any steps.
  /// For three inputs without gaps, but that the second, or the third, has step 0.
  std::array<Loop*, 2> outer_loops = {};

  bool is_costly = false;  ///< An element takes so long that a thousand pay for waking a thread.
};

template <class Function, class Out, class... In>
void map_arrays(Function function, int64_t count, Out* out, const In*... in) {
  SKERRY_INDEPENDENT_LOOP
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<Out>(function(in[i]...));
}

template <class Function, class Out, class... In>
void map_loop(const void* function, std::byte* const* operands, int64_t count) {
  [&]<size_t... kInput>(std::index_sequence<kInput...>) {
    map_arrays(restore_function<Function>(function), count, reinterpret_cast<Out*>(operands[0]),
               reinterpret_cast<const In*>(operands[kInput + 1])...);
  }(std::index_sequence_for<In...>());
}

template <class Out, class... In, class Function>
MapKernel cpu_map_kernel(const Function& function) {
  return {.dtypes = {kElementType<Out>, kElementType<In>...},
          .function = erase_function(function),
          .loop = vectorised<&map_loop<Function, Out, In...>, Out>()};
}

/// How a GPU's threads share a walk. A thread takes up to `kEach` elements of one line, so that it
/// divides once. They are neighbours if they can move as words, and else `lanes` apart, so that a
/// warp's accesses are.
template <int kEach, int kOperands>
struct ThreadShares {
  struct Share {
    int count;
    int64_t offsets[kOperands];  ///< Of its first element.
  };

  // With few lanes a block covers many lines, and so uses whole sectors of a crossed operand.
  explicit ThreadShares(const MapJob& map_job)
      : job(map_job), lanes((job.walk.axes[0].extent - 1) / kEach + 1) {
    if (job.walk.crossed) lanes = std::min<int64_t>(lanes, 8);
  }

  /// Has the operands move as words, if each is aligned and without gaps, or is one number a line.
  void prefer_words(const std::array<int64_t, kOperands>& sizes) {
    const Walk& walk = job.walk;
    unsigned found = 0;
    for (int k = 0; k < kOperands; ++k) {
      if (walk.data[k] == nullptr || (k > 0 && walk.axes[0].strides[k] == 0)) continue;
      auto bits = reinterpret_cast<uintptr_t>(walk.data[k]);
      for (int axis = 1; axis < walk.rank; ++axis) {
        if (walk.axes[axis].extent > 1) bits |= walk.axes[axis].strides[k];
      }
      const int64_t word = std::min<int64_t>(16, kEach * sizes[k]);
      if (walk.axes[0].strides[k] != sizes[k] || bits % word != 0) return;
      found |= 1U << k;
    }
    in_words = found;
  }

  SKERRY_HOST_DEVICE int64_t spacing() const { return in_words != 0 ? 1 : lanes; }

  SKERRY_HOST_DEVICE bool is_words(const Share& share, int operand) const {
    return share.count == kEach && (in_words >> operand & 1) != 0;
  }

  int64_t threads() const {
    const int64_t strips = (job.walk.axes[0].extent - 1) / (lanes * kEach) + 1;
    return strips * lanes * job.walk.count(1, job.walk.rank);
  }

  SKERRY_HOST_DEVICE Share share_of(int64_t thread) const {
    const WalkAxis& line = job.walk.axes[0];
    Share share{};
    const int64_t strip = job.walk.locate(1, job.walk.rank, thread / lanes, share.offsets);
    const int64_t first = strip * lanes * kEach + thread % lanes * (in_words != 0 ? kEach : 1);
    for (int i = 0; i < kEach; ++i) share.count += first + i * spacing() < line.extent ? 1 : 0;
    for (int k = 0; k < kOperands; ++k) share.offsets[k] += first * line.strides[k];
    return share;
  }

  template <class T>
  SKERRY_HOST_DEVICE T& element(const Share& share, int operand, int i) const {
    const int64_t step = spacing() * job.walk.axes[0].strides[operand];
    return *reinterpret_cast<T*>(job.walk.data[operand] + share.offsets[operand] + i * step);
  }

  template <class T>
  SKERRY_HOST_DEVICE Wide<T> read(const Share& share, int operand, int i) const {
    if (job.walk.data[operand] != nullptr) return element<T>(share, operand, i);
    return *reinterpret_cast<const Wide<T>*>(job.numbers[operand]);
  }

  MapJob job;
  int64_t lanes;
  unsigned in_words = 0;  ///< A bit for each operand.
};

template <class Function, class Inputs, class Out, class... In>
struct MapThread;

template <class Function, size_t... kInput, class Out, class... In>
struct MapThread<Function, std::index_sequence<kInput...>, Out, In...> {
  /// 16 bytes of each input in flight for each thread are enough to cover memory's latency.
  static constexpr int kEach = std::min<int>(8, 16 / std::max({sizeof(In)...}));
  using Shares = ThreadShares<kEach, 1 + sizeof...(In)>;

  template <class T>
  struct Stored {
    T at[kEach];
  };

  template <class T>
  using Values = Stored<Wide<T>>;

  template <class T>
  SKERRY_HOST_DEVICE Values<T> load(const typename Shares::Share& share, int operand) const {
    Values<T> values{};
    if (shares.is_words(share, operand)) {
      const auto stored = load_words<Stored<T>>(&shares.template element<T>(share, operand, 0));
      for (int i = 0; i < kEach; ++i) values.at[i] = stored.at[i];
      return values;
    }
    for (int i = 0; i < kEach; ++i) {
      if (i < share.count) values.at[i] = shares.template read<T>(share, operand, i);
    }
    return values;
  }

  SKERRY_HOST_DEVICE void store(const typename Shares::Share& share,
                                const Values<In>&... in) const {
    Stored<Out> results{};
    for (int i = 0; i < kEach; ++i) {
      if (i < share.count) results.at[i] = Out(function(in.at[i]...));
    }
    if (shares.is_words(share, 0)) {
      return store_words(results, &shares.template element<Out>(share, 0, 0));
    }
    for (int i = 0; i < kEach; ++i) {
      if (i < share.count) shares.template element<Out>(share, 0, i) = results.at[i];
    }
  }

  SKERRY_HOST_DEVICE void operator()(int64_t thread) const {
    const auto share = shares.share_of(thread);
    store(share, load<In>(share, kInput + 1)...);
  }

  Function function;
  Shares shares;
};

inline namespace SKERRY_ITERATOR_NAMESPACE {

template <class Function, class Out, class... In>
void launch_map([[maybe_unused]] const void* function, [[maybe_unused]] const Stream& stream,
                std::string_view name, [[maybe_unused]] const MapJob& job) {
#ifdef SKERRY_DEVICE_CODE
  using Thread = MapThread<Function, std::index_sequence_for<In...>, Out, In...>;
  Thread thread{restore_function<Function>(function), typename Thread::Shares(job)};
  thread.shares.prefer_words({sizeof(Out), sizeof(In)...});
  run_on_cuda(stream, {thread.shares.threads(), name}, thread);
#else
  throw_no_device_code(name);
#endif
}

/// The types may be halves, which `function` sees as floats.
template <class Out, class... In, class Function>
MapKernel cuda_map_kernel(const Function& function) {
  return {.dtypes = {kElementType<Out>, kElementType<In>...},
          .function = erase_function(function),
          .launch = launch_map<Function, Out, In...>};
}

}  // namespace SKERRY_ITERATOR_NAMESPACE
}  // namespace skerry::detail
