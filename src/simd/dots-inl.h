// The instructions that add a 32-bit word's products to a sum. They are written out because Highway
// has the dot products only in further targets, each of which would compile every kernel.
#if defined(SKERRY_SIMD_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_SIMD_DOTS_INL_H
#undef SKERRY_SIMD_DOTS_INL_H
#else
#define SKERRY_SIMD_DOTS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "simd/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::simd::HWY_NAMESPACE {

using Words = SumVector<int32_t>;

/// The `Math` of a register tile. `Instruction` has the type of its `Factor`s, and `mul_add`.
template <class Instruction>
struct WordMath : Instruction {
  using Factor = typename Instruction::Factor;
  static constexpr int64_t kDepth = sizeof(int32_t) / sizeof(Factor);

  /// As a float, since on some processors only that broadcast is left to the load unit.
  static HWY_INLINE Words broadcast(const Factor* a) {
    float word = 0;
    hwy::CopyBytes<sizeof(word)>(a, &word);
    return hn::BitCast(SumTag<int32_t>(), hn::Set(SumTag<float>(), word));
  }
};

/// Two 16-bit products.
struct TwoProducts {
  using Factor = int16_t;
  static constexpr bool kNeedsSpareRegisters = true;

  static HWY_INLINE Words mul_add(Words a, Words b, Words sum) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    // As one piece, or the compiler keeps many products in flight and spills the sums.
    Words products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(a.raw), "v"(b.raw));
    return sum;
#else
    const auto high = [](Words both) HWY_ATTR { return hn::ShiftRight<16>(both); };
    const auto low = [&](Words both) HWY_ATTR { return high(hn::ShiftLeft<16>(both)); };
    return hn::Add(sum, hn::Add(hn::Mul(low(a), low(b)), hn::Mul(high(a), high(b))));
#endif
  }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
/// Four products by way of two 16-bit sums, which saturate unless the weights have small pairs.
struct TwoPairs {
  using Factor = uint8_t;
  static constexpr bool kNeedsSpareRegisters = true;

  static HWY_INLINE Words mul_add(Words a, Words b, Words sum) {
    const auto ones = hn::Set(hn::Repartition<int16_t, SumTag<int32_t>>(), 1);
    Words products;
    asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(a.raw), "v"(b.raw), "v"(ones.raw));
    return sum;
  }
};

/// VNNI: unsigned codes times signed weights.
struct FourProducts {
  using Factor = uint8_t;

  static bool is_supported() {
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    __get_cpuid_count(7, HWY_TARGET == HWY_AVX3 ? 0 : 1, &eax, &ebx, &ecx, &edx);
    return HWY_TARGET == HWY_AVX3 ? (ecx & bit_AVX512VNNI) != 0 : (eax & bit_AVXVNNI) != 0;
  }

  static HWY_INLINE Words mul_add(Words a, Words b, Words sum) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
    return sum;
  }
};

/// `TwoProducts` in one instruction, which comes with `FourProducts`.
struct FusedTwoProducts {
  using Factor = int16_t;

  static HWY_INLINE Words mul_add(Words a, Words b, Words sum) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
    return sum;
  }
};
#elif HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64
struct FourProducts {
  using Factor = int8_t;

  static bool is_supported() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

  static HWY_INLINE Words mul_add(Words a, Words b, Words sum) {
    asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(a.raw), "w"(b.raw));
    return sum;
  }
};
#endif

}  // namespace skerry::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
