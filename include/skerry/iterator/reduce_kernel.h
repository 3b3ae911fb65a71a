// The part of a reduction that depends on its reducer: the CPU's loops.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <type_traits>

#include "skerry/iterator/loops.h"
#include "skerry/iterator/walk.h"
#include "skerry/runtime/stream.h"

namespace skerry::detail {

inline constexpr int64_t kMaxStateBytes = 64;

/// Aligned lines without gaps, `pitch` bytes apart.
struct Lines {
  template <class T>
  const T* line(int64_t index) const {
    return reinterpret_cast<const T*>(data + index * pitch);
  }

  const std::byte* data;
  int64_t pitch;
  int64_t width;
  int64_t height;
};

/// Prefetches what a loop over lines of `T` will read about `lead` bytes later. Past the end of a
/// line that is a later line, and not the gap between them.
template <class T>
class Lookahead {
 public:
  Lookahead(const Lines& lines, int64_t lead)
      : turn_(lines.width - lead / kBytes), within_(lead), beyond_(lead) {
    if (lines.height == 1) return;
    const int64_t line_bytes = lines.width * kBytes;
    beyond_ = turn_ > 0 ? lead + lines.pitch - line_bytes : lead / line_bytes * lines.pitch;
  }

  /// Call before reading `count` elements of `line`, from `first` on.
  [[gnu::always_inline]] void prefetch(const T* line, int64_t first, int64_t count) const {
    detail::prefetch(line + first, first < turn_ ? within_ : beyond_, count * kBytes);
  }

 private:
  static constexpr int64_t kBytes = sizeof(T);

  int64_t turn_;
  int64_t within_;
  int64_t beyond_;
};

/// One launch of a GPU's reduction. A block has `output_lanes` × `term_lanes` threads, and
/// `pieces` blocks share the terms of its outputs.
struct ReduceJob {
  static constexpr int kThreads = 256;

  Walk walk;        ///< Of the output and the input.
  int reduced = 0;  ///< The walk's first axes are the reduced ones. Each kind has at least one.
  int64_t outputs = 0;
  int64_t terms = 0;  ///< For each output.
  int output_lanes = 1;
  int term_lanes = 1;
  bool terms_are_neighbours = true;  ///< Neighbouring threads take terms, and not outputs.
  int64_t pieces = 1;
  void* partials = nullptr;  ///< [outputs, pieces] states, written if there are several pieces.
  bool merges = false;       ///< The terms are the partials of an earlier launch.
};

struct ReduceKernel {
  using Fold = void(const void* reducer, void* states, Lines lines);
  using Launch = void(const void* reducer, const Stream&, std::string_view name, const ReduceJob&);

  DType input;
  DType output;
  int64_t state_bytes;
  std::shared_ptr<const void> reducer;
  void (*reset)(const void* reducer, void* states, int64_t count) = nullptr;
  Fold* fold_along = nullptr;   ///< Each line into a state of its own.
  Fold* fold_across = nullptr;  ///< Each column into a state of its own.
  void (*merge)(const void* reducer, void* states, const void* others, int64_t count) = nullptr;
  void (*finish)(const void* reducer, const void* states, void* results, int64_t count) = nullptr;
  int64_t shortest_line = 64;  ///< Fewer terms are transposed for `fold_across`.
  Launch* launch = nullptr;

  /// As `fold_along`, for terms `step` bytes apart. Without it they are first copied into the
  /// cache.
  void (*fold_strided)(void* states, Lines lines, int64_t step) = nullptr;
};

template <class Reducer>
using StateOf = decltype(std::declval<const Reducer&>().identity());

template <class Reducer>
using ResultOf = decltype(std::declval<const Reducer&>().finish(std::declval<StateOf<Reducer>>()));

template <class Reducer, class In>
struct ReduceLoops {
  using State = StateOf<Reducer>;
  static_assert(std::is_trivially_copyable_v<State> && sizeof(State) <= kMaxStateBytes);

  /// Enough chains of additions to hide their latency. The compiler makes vectors of them.
  static constexpr int64_t kChains = std::min<size_t>(32, std::bit_floor(256 / sizeof(State)));

  static void reset(const void* erased, void* states, int64_t count) {
    std::fill_n(static_cast<State*>(states), count, restore_function<Reducer>(erased).identity());
  }

  static void fold_along(const void* erased, void* memory, Lines lines) {
    const auto reducer = restore_function<Reducer>(erased);
    auto* states = static_cast<State*>(memory);
    const Lookahead<In> ahead(lines, kPrefetchBytes);
    for (int64_t line = 0; line < lines.height; ++line) {
      const In* x = lines.line<In>(line);
      State chains[kChains];
      std::fill_n(chains, kChains, reducer.identity());
      int64_t done = 0;
      for (; done + kChains <= lines.width; done += kChains) {
        ahead.prefetch(x, done, kChains);
        for (int64_t i = 0; i < kChains; ++i) {
          chains[i] = reducer.combine(chains[i], reducer.term(x[done + i]));
        }
      }
      fold_halves<kChains / 2>(reducer, chains);
      State state = reducer.combine(states[line], chains[0]);
      for (; done < lines.width; ++done) state = reducer.combine(state, reducer.term(x[done]));
      states[line] = state;
    }
  }

  template <int64_t kHalf>
  static void fold_halves(const Reducer& reducer, State* chains) {
    for (int64_t i = 0; i < kHalf; ++i) chains[i] = reducer.combine(chains[i], chains[i + kHalf]);
    if constexpr (kHalf > 1) fold_halves<kHalf / 2>(reducer, chains);
  }

  // Four lines at a time, so that the states are loaded and stored less often than the terms. They
  // are a quarter of the tile apart, which makes four long streams of memory.
  static void fold_across(const void* erased, void* memory, Lines lines) {
    constexpr int64_t kRun = 256 / sizeof(In);
    const auto reducer = restore_function<Reducer>(erased);
    auto* states = static_cast<State*>(memory);
    const Lookahead<In> ahead(lines, kPrefetchBytes / 4);
    const auto fold = [&](const auto*... x) {
      for (int64_t first = 0; first < lines.width; first += kRun) {
        (ahead.prefetch(x, first, kRun), ...);
        const int64_t end = std::min(first + kRun, lines.width);
        SKERRY_INDEPENDENT_LOOP
        for (int64_t i = first; i < end; ++i) {
          State state = states[i];
          ((state = reducer.combine(state, reducer.term(x[i]))), ...);
          states[i] = state;
        }
      }
    };
    const int64_t quarter = lines.height / 4;
    for (int64_t line = 0; line < quarter; ++line) {
      fold(lines.line<In>(line), lines.line<In>(line + quarter), lines.line<In>(line + 2 * quarter),
           lines.line<In>(line + 3 * quarter));
    }
    for (int64_t line = 4 * quarter; line < lines.height; ++line) fold(lines.line<In>(line));
  }

  static void merge(const void* erased, void* memory, const void* others, int64_t count) {
    const auto reducer = restore_function<Reducer>(erased);
    auto* states = static_cast<State*>(memory);
    SKERRY_INDEPENDENT_LOOP
    for (int64_t i = 0; i < count; ++i) {
      states[i] = reducer.combine(states[i], static_cast<const State*>(others)[i]);
    }
  }

  static void finish(const void* erased, const void* states, void* memory, int64_t count) {
    const auto reducer = restore_function<Reducer>(erased);
    auto* results = static_cast<ResultOf<Reducer>*>(memory);
    SKERRY_INDEPENDENT_LOOP
    for (int64_t i = 0; i < count; ++i) {
      results[i] = reducer.finish(static_cast<const State*>(states)[i]);
    }
  }
};

/// With other loops than those of `ReduceLoops` for the terms.
template <class In, class Reducer>
ReduceKernel cpu_reduce_kernel(const Reducer& reducer, ReduceKernel::Fold* along,
                               ReduceKernel::Fold* across) {
  using Loops = ReduceLoops<Reducer, In>;
  return {.input = kElementType<In>,
          .output = kElementType<ResultOf<Reducer>>,
          .state_bytes = sizeof(StateOf<Reducer>),
          .reducer = erase_function(reducer),
          .reset = Loops::reset,
          .fold_along = along,
          .fold_across = across,
          .merge = Loops::merge,
          .finish = Loops::finish};
}

template <class In, class Reducer>
ReduceKernel cpu_reduce_kernel(const Reducer& reducer) {
  using Loops = ReduceLoops<Reducer, In>;
  return cpu_reduce_kernel<In>(reducer, vectorised<&Loops::fold_along, In>(),
                               vectorised<&Loops::fold_across, In>());
}

}  // namespace skerry::detail
