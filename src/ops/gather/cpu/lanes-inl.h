// The lanes of work.h on the CPU: those of one SIMD vector.
#if defined(SKERRY_GATHER_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_GATHER_LANES_INL_H
#undef SKERRY_GATHER_LANES_INL_H
#else
#define SKERRY_GATHER_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "ops/gather/views.h"
#include "ops/gather/work.h"
#include "simd/convert-inl.h"
#include "simd/math-inl.h"

#define SKERRY_LANES_NAMESPACE HWY_NAMESPACE
#define SKERRY_LANES_INLINE HWY_INLINE
#define SKERRY_LANES_LAMBDA HWY_ATTR __attribute__((always_inline))
#define SKERRY_LANES_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace skerry::gather::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
namespace simd = skerry::simd::HWY_NAMESPACE;

/// For rows of `T`. A `count` is what is left of a row: lanes past it read zeros and write nothing.
template <class T>
struct Lanes {
  using Sum = SumType<T>;
  using Tag = hn::ScalableTag<Sum>;
  using Vector = hn::Vec<Tag>;

  /// The vectors of a row that are summed at once: 64 floats, as far as the registers allow.
  static constexpr int kBlock = simd::kLanes<T> == 4 || simd::kLanes<T> == 8 ? 8 : 4;

  /// How many vectors of a row share one prefetch.
  static constexpr int kVectorsPerLine = std::clamp<int>(64 / sizeof(T) / simd::kLanes<T>, 1, 2);

  /// The elements in a vector.
  static constexpr int64_t step() { return simd::kLanes<T>; }

  /// Whether this thread is the one that writes scalars.
  static constexpr bool leads() { return true; }

  /// Lets the threads see each other's writes.
  static void sync() {}

  static HWY_INLINE Vector all(Sum value) { return hn::Set(Tag(), value); }
  static HWY_INLINE Vector sqrt(Vector x) { return hn::Sqrt(x); }
  static HWY_INLINE Vector mul_add(Vector a, Vector b, Vector c) { return hn::MulAdd(a, b, c); }
  static HWY_INLINE Vector maximum(Vector a, Vector b) { return simd::maximum(a, b); }
  static HWY_INLINE Vector if_equal(Vector a, Vector b, Vector yes, Vector no) {
    return hn::IfThenElse(hn::Eq(a, b), yes, no);
  }
  static HWY_INLINE Vector if_positive(Vector x, Vector yes, Vector no) {
    return hn::IfThenElse(hn::Gt(x, all(0)), yes, no);
  }

  /// As it would be once stored in the dtype `half`.
  static HWY_NOINLINE Vector rounded(Vector x, DType half) {
    if constexpr (std::is_same_v<Sum, float>) {
      return half == DType::kFloat16 ? by_way_of<Float16>(x) : by_way_of<BFloat16>(x);
    }
    return x;
  }

  static HWY_INLINE Sum sum(Vector x) { return hn::GetLane(hn::SumOfLanes(Tag(), x)); }

  /// The sums of `kAbreast` vectors, each by the same tree.
  static HWY_INLINE void sum_each(const Vector* vectors, Sum* totals) {
    if constexpr (std::is_same_v<Sum, float> && step() >= kAbreast) {
      // The scalar target lacks these ops and never gets here, so they are looked up when used.
      const hn::Repartition<double, Tag> pairs;
      const auto half_of = [](Vector a, Vector b) SKERRY_LANES_LAMBDA {
        return hn::BitCast(hn::Repartition<double, Tag>(),
                           InterleaveLower(Tag(), a, b) + InterleaveUpper(Tag(), a, b));
      };
      const auto x = half_of(vectors[0], vectors[1]);
      const auto y = half_of(vectors[2], vectors[3]);
      store_blocks(hn::BitCast(Tag(), InterleaveLower(pairs, x, y)) +
                       hn::BitCast(Tag(), InterleaveUpper(pairs, x, y)),
                   totals);
    } else {
      for (int i = 0; i < kAbreast; ++i) totals[i] = sum(vectors[i]);
    }
  }

  static HWY_INLINE Vector keep(Vector x, int64_t count) {
    return hn::IfThenElseZero(hn::FirstN(Tag(), std::min(count, step())), x);
  }

  template <class Element>
  static HWY_INLINE Vector load(const Element* from, int64_t count) {
    if (count >= step()) [[likely]]
      return load_whole(from);
    if (count <= 0) return all(0);
    if constexpr (kCanMask<Element>) {
      return hn::MaskedLoad(hn::FirstN(Tag(), count), Tag(), from);
    } else {
      if constexpr (HWY_TARGET == HWY_AVX2 && std::is_same_v<Element, Sum>) {
        // AMD does not promise that a masked lane cannot fault, but within a page none can.
        if (reinterpret_cast<uintptr_t>(from) % 4096 <= 4096 - sizeof(Vector))
          return hn::MaskedLoad(hn::FirstN(Tag(), count), Tag(), from);
      }
      return load_part(from, count);
    }
  }

  template <class Element>
  static HWY_INLINE void store(Vector value, Element* to, int64_t count) {
    if (count >= step()) [[likely]]
      return simd::store_narrow(value, to);
    if constexpr (kCanMask<Element>) {
      hn::BlendedStore(value, hn::FirstN(Tag(), count), Tag(), to);
    } else {
      store_part(value, to, count);
    }
  }

  static HWY_INLINE Vector load(Reals from, int64_t count) {
    if constexpr (std::is_same_v<Sum, float>) {
      if (from.dtype != DType::kFloat32) [[unlikely]]
        return load_half(from, count);
    }
    return load(from.as<Sum>(), count);
  }

  static HWY_INLINE void store(Vector value, Reals to, int64_t count) {
    if constexpr (std::is_same_v<Sum, float>) {
      if (to.dtype != DType::kFloat32) [[unlikely]]
        return store_half(value, to, count);
    }
    store(value, to.as<Sum>(), count);
  }

  /// Asks for the start of a row that is needed soon. The hardware follows a longer one by itself.
  static HWY_INLINE void prefetch(Reals row, int64_t count) {
    constexpr int64_t kLineBytes = 64;
    constexpr int64_t kMostBytes = 1024;
    constexpr int kIntoL2 = 2;  // It can wait for more lines at once than L1.
    const auto first = reinterpret_cast<uintptr_t>(row.data);
    const uintptr_t end = first + std::min(count * row.element_bytes, kMostBytes);
    for (uintptr_t line = first & -kLineBytes; line < end; line += kLineBytes) {
      __builtin_prefetch(reinterpret_cast<const void*>(line), 0, kIntoL2);
      asm volatile("");  // GCC deletes a loop that does nothing but prefetch.
    }
  }

  /// The same address. GCC would otherwise keep a register for each vector's offset from the row.
  template <class Element>
  static HWY_INLINE Element* base(Element* address) {
    asm("" : "+r"(address));
    return address;
  }

  static HWY_INLINE void prefetch_line(const void* address) { __builtin_prefetch(address); }

  template <int kVectors, class Element>
  static HWY_INLINE void prefetch_vectors(const Element* first) {
    constexpr int64_t kCount = kVectors * step();
    SKERRY_LANES_UNROLL
    for (int64_t i = 0; i < kCount; i += 64 / sizeof(Element)) prefetch_line(first + i);
  }

 private:
  template <class Half>
  static HWY_INLINE Vector by_way_of(Vector x) {
    Half stored[step()];
    simd::store_narrow(x, stored);
    return simd::load_wide(stored);
  }

  /// Stores the sum of a vector's blocks of four.
  template <class Blocks>
  static HWY_INLINE void store_blocks(Blocks x, Sum* to) {
    const hn::DFromV<Blocks> d;
    if constexpr (hn::MaxLanes(d) == kAbreast) {
      hn::StoreU(x, d, to);
    } else {
      const hn::Half<decltype(d)> half;
      store_blocks(LowerHalf(half, x) + UpperHalf(half, x), to);
    }
  }

  template <class Element>
  static HWY_INLINE Vector load_whole(const Element* from) {
    if constexpr (std::is_same_v<Element, uint8_t>) {
      const auto codes = hn::LoadU(hn::Rebind<uint8_t, Tag>(), from);
      return hn::ConvertTo(Tag(), hn::PromoteTo(hn::RebindToSigned<Tag>(), codes));
    } else {
      return simd::load_wide(from);
    }
  }

  template <class Element>
  static constexpr bool kCanMask = !HWY_MEM_OPS_MIGHT_FAULT && std::is_same_v<Element, Sum>;

  // Out of line, since their code would otherwise be most of every kernel's.

  template <class Element>
  static HWY_NOINLINE Vector load_part(const Element* from, int64_t count) {
    Element padded[step()] = {};
    std::copy_n(from, count, padded);
    return load_whole(padded);
  }

  template <class Element>
  static HWY_NOINLINE void store_part(Vector value, Element* to, int64_t count) {
    simd::store_narrow(value, to, count);
  }

  static HWY_NOINLINE Vector load_half(Reals from, int64_t count) {
    return from.dtype == DType::kFloat16 ? load(from.as<Float16>(), count)
                                         : load(from.as<BFloat16>(), count);
  }

  static HWY_NOINLINE void store_half(Vector value, Reals to, int64_t count) {
    to.dtype == DType::kFloat16 ? store(value, to.as<Float16>(), count)
                                : store(value, to.as<BFloat16>(), count);
  }
};

template <class T>
struct Kernel {
  /// The job is copied, so that the compiler knows that the kernel's stores leave it alone.
  template <class Job>
  static void run(const Job& shared, int64_t begin, int64_t end) {
    const Job job = shared;
    for (int64_t item = begin; item < end; ++item) process(job, item, Lanes<T>());
  }
};

}  // namespace skerry::gather::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
