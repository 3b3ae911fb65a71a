#include "ops/conv/cpu/strips.h"

#include <atomic>
#include <cmath>
#include <cstring>

#include "simd/integer_gemm.h"
#include "simd/targets.h"
#include "skerry/runtime/parallel.h"

namespace skerry::conv {
namespace {

/// Calls `visit.operator()<Term, terms>()` with the type in which the strips hold an element.
template <class T, class Visit>
void visit_term(int terms, Visit visit) {
  if constexpr (std::is_same_v<T, int8_t>) {
    if (terms == 4) return visit.template operator()<int8_t, 4>();
    return visit.template operator()<int16_t, 2>();
  } else {
    if constexpr (std::is_same_v<T, BFloat16>) {
      if (terms == 2) return visit.template operator()<BFloat16, 2>();
    }
    return visit.template operator()<SumType<T>, 1>();
  }
}

/// Calls `visit(first column, offset)` for each matrix of each strip.
template <class Visit>
void for_each_block(const Strips& strips, Visit visit) {
  const int64_t grain = ceil_div(16384, std::max<int64_t>(strips.depth, 1) * strips.strip);
  parallel_for(strips.count() * strips.offsets, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      visit(i / strips.offsets * strips.strip, i % strips.offsets);
  });
}

/// One matrix of one strip. `from` starts at its first element.
template <class Term, int kTerms, class T>
void pack_block(Matrices<const T> from, int64_t depth, int64_t used, int64_t width,
                SumType<T>* block) {
  const auto pack = [&](int64_t row, int64_t i, int64_t column_stride) {
    Term word[kTerms] = {};
    for (int term = 0; term < kTerms && row * kTerms + term < depth; ++term)
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 weights are numbers.
      word[term] = from.data[(row * kTerms + term) * from.depth_stride + i * column_stride];
    std::memcpy(block + row * width + i, word, sizeof(word));
  };
  const int64_t rows = ceil_div(depth, kTerms);
  for (int64_t row = 0; row < rows; ++row) {
    if (from.column_stride == 1) {
      for (int64_t i = 0; i < used; ++i) pack(row, i, 1);
    }
    std::fill_n(block + row * width + used, width - used, 0);
  }
  if (from.column_stride == 1) return;
  // A transposed matrix is read a few columns at a time, while the next ones are prefetched.
  constexpr int64_t kBand = simd::kLine<T>;
  for (int64_t first = 0; first < used; first += kBand) {
    const int64_t last = std::min(first + kBand, used);
    for (int64_t row = 0; row < rows; ++row) {
      if (const int64_t next = last + row % kBand; next < used)
        __builtin_prefetch(from.data + next * from.column_stride + row * from.depth_stride);
      for (int64_t i = first; i < last; ++i) pack(row, i, from.column_stride);
    }
  }
}

template <class T>
void unpack_strips(const SumType<T>* from, const Strips& strips, T* to) {
  visit_term<T>(strips.terms, [&]<class Term, int kTerms>() {
    for_each_block(strips, [&](int64_t column, int64_t offset) {
      const int64_t width = strips.width_at(column);
      const SumType<T>* block =
          from + strips.start_of(column, offset) + (strips.code_shift != 0 ? width : 0);
      for (int64_t k = 0; k < strips.depth; ++k) {
        T* row = to + (offset * strips.depth + k) * strips.columns + column;
        for (int64_t i = 0; i < std::min(width, strips.columns - column); ++i) {
          Term word[kTerms];
          std::memcpy(word, block + k / kTerms * width + i, sizeof(word));
          row[i] = static_cast<T>(word[k % kTerms]);
        }
      }
    });
  });
}

bool has_small_pairs(const Tensor& weight) {
  const Dims& shape = weight.shape();
  const Dims& strides = weight.strides();
  int largest = 0;
  for (int64_t offset = 0; offset < shape[0]; ++offset) {
    for (int64_t k = 0; k + 1 < shape[1]; k += 2) {
      const int8_t* row = weight.data<int8_t>() + offset * strides[0] + k * strides[1];
      for (int64_t i = 0; i < shape[2]; ++i)
        largest =
            std::max(largest, std::abs(row[i * strides[2]] + row[i * strides[2] + strides[1]]));
    }
  }
  return largest <= simd::kLargestPair;
}

template <class Visit>
void visit_weight(DType dtype, Visit visit) {
  visit_dtype<float, double, Float16, BFloat16, int8_t>(dtype, visit);
}

}  // namespace

template <class T>
bool pack_strips(const Matrices<const T>& from, const Strips& strips, SumType<T>* to,
                 bool checks_finite) {
  std::atomic<bool> all_finite = checks_finite;
  for_each_block(strips, [&](int64_t column, int64_t offset) {
    const int64_t width = strips.width_at(column);
    const int64_t used = std::min(width, strips.columns - column);
    Matrices<const T> matrix = from;
    if (strips.depth > 0) matrix.data += offset * from.offset_stride + column * from.column_stride;
    SumType<T>* block = to + strips.start_of(column, offset);
    if constexpr (std::is_same_v<T, int8_t>) {
      if (strips.code_shift != 0) {
        std::fill_n(block, width, 0);
        for (int64_t k = 0; k < strips.depth; ++k) {
          for (int64_t i = 0; i < used; ++i)
            block[i] -=
                strips.code_shift * matrix.data[k * from.depth_stride + i * from.column_stride];
        }
        block += width;
      }
    }
    visit_term<T>(strips.terms, [&]<class Term, int kTerms>() {
      pack_block<Term, kTerms>(matrix, strips.depth, used, width, block);
    });
    if constexpr (std::is_same_v<T, float>) {
      if (!checks_finite) return;
      int finite = 1;  // Not a bool, which would keep the loop from being vectorised.
      for (int64_t i = 0; i < strips.depth * width; ++i) finite &= int{std::isfinite(block[i])};
      if (finite == 0) all_finite = false;
    }
  });
  return all_finite;
}

template bool pack_strips(const Matrices<const float>&, const Strips&, float*, bool);
template bool pack_strips(const Matrices<const double>&, const Strips&, double*, bool);
template bool pack_strips(const Matrices<const Float16>&, const Strips&, float*, bool);
template bool pack_strips(const Matrices<const BFloat16>&, const Strips&, float*, bool);

void pack(OnCpu /*on*/, const Context& context, const Tensor& weight, Packed& packed) {
  visit_weight(weight.dtype(), [&]<class T>() {
    const bool may_skip = simd::can_skip_zeros<T>(packed.depth(), packed.columns());
    // Only AVX-512 has the registers to skip zeros across eight lines.
    const int64_t lines = may_skip && current_simd_target() == SimdTarget::kAvx512 ? 8 : 4;
    packed.strip =
        simd::kLine<T> * lines_in_strip(lines, ceil_div(packed.columns(), simd::kLine<T>));
    if constexpr (std::is_same_v<T, int8_t>) {
      packed.has_small_pairs = has_small_pairs(weight);
      const simd::IntegerKernel kernel =
          simd::integer_kernel(packed.features == DType::kInt8, packed.has_small_pairs);
      packed.terms = kernel.terms;
      packed.code_shift = kernel.code_shift;
    } else {
      packed.terms = terms_for<T>(packed.depth());
    }
    const Strips strips = Strips::of(packed);
    packed.data = Tensor::empty(context, {strips.size()}, dtype_of<SumType<T>>());
    const Dims& strides = weight.strides();
    packed.is_finite = pack_strips<T>({weight.data<T>(), strides[0], strides[1], strides[2]},
                                      strips, packed.data.mutable_data<SumType<T>>(), may_skip);
  });
}

void unpack(OnCpu /*on*/, const Context& /*context*/, const Packed& packed, const Tensor& weight) {
  visit_weight(packed.dtype, [&]<class T>() {
    unpack_strips(packed.data.data<SumType<T>>(), Strips::of(packed), weight.mutable_data<T>());
  });
}

}  // namespace skerry::conv
