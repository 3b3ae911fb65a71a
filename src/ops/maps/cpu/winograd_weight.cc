// G g Gᵀ, for the points that simd/winograd.h names.
#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "base/math.h"
#include "ops/maps/winograd.h"
#include "simd/winograd.h"
#include "skerry/dense/copy.h"

namespace skerry::maps {
namespace {

using simd::kTileInputs;
using simd::kTileSpan;

constexpr int kTaps = 3;
constexpr int64_t kLine = simd::kLine<float>;

/// With fewer channels the transforms cost more than the products save.
constexpr int64_t kLeastDepth = 16;

template <class T>
using Transform = std::array<std::array<T, kTaps>, kTileSpan>;

constexpr Transform<double> real_transform() {
  constexpr double a = simd::kNearPoint;
  constexpr double b = simd::kFarPoint;
  constexpr double near = 1 / (2 * a * a * (a * a - b * b));
  constexpr double far = 1 / (2 * b * b * (b * b - a * a));
  return {{{1 / (a * a * b * b), 0, 0},
           {near, near * a, near * a * a},
           {near, -near * a, near * a * a},
           {far, far * b, far * b * b},
           {far, -far * b, far * b * b},
           {0, 0, 1}}};
}

/// 24 times the true one. The last line has only 6, so that the result fits int16.
constexpr Transform<int> kIntegerTransform{
    {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 6}}};

/// `from` is [3, 3, depth, columns], and `to` is zeros.
template <class Term, class Given, class Sum>
void transform(const Transform<Sum>& g, const Given* from, const WinogradWeight& weight, Term* to) {
  constexpr int64_t kTerms = std::is_same_v<Term, float> ? 1 : 2;
  const int64_t matrix = weight.depth * weight.columns;
  std::vector<Sum> half(kTaps * weight.strip);
  for (int64_t column = 0; column < weight.columns; column += weight.strip) {
    const int64_t width = weight.width_at(column);
    const int64_t used = std::min(width, weight.columns - column);
    for (int64_t k = 0; k < weight.depth; ++k) {
      for (int i = 0; i < kTileSpan; ++i) {
        for (int tap = 0; tap < kTaps; ++tap) {
          const Given* const taps = from + tap * matrix + k * weight.columns + column;
          for (int64_t c = 0; c < used; ++c) {
            half[tap * used + c] = g[i][0] * taps[c] + g[i][1] * taps[kTaps * matrix + c] +
                                   g[i][2] * taps[matrix * 2 * kTaps + c];
          }
        }
        for (int j = 0; j < kTileSpan; ++j) {
          const int64_t word = (i * kTileSpan + j) * weight.words + k / kTerms;
          Term* const out = to + (weight.start_of(column) + word * width) * kTerms + k % kTerms;
          for (int64_t c = 0; c < used; ++c) {
            out[c * kTerms] = static_cast<Term>(g[j][0] * half[c] + g[j][1] * half[used + c] +
                                                g[j][2] * half[2 * used + c]);
          }
        }
      }
    }
  }
}

/// Whether no codes can make a sum pass `simd::kLargestTileSum`.
bool has_small_sums(const Tensor& weight, DType codes) {
  const int64_t columns = weight.shape().back();
  std::vector<int64_t> above(columns);
  std::vector<int64_t> below(columns);
  const auto* value = weight.data<int8_t>();
  for (int64_t row = 0; row < weight.size() / columns; ++row) {
    for (int64_t c = 0; c < columns; ++c, ++value) {
      above[c] += std::max<int>(*value, 0);
      below[c] -= std::min<int>(*value, 0);
    }
  }
  for (int64_t c = 0; c < columns; ++c) {
    const int64_t largest =
        codes == DType::kUInt8 ? 255 * std::max(above[c], below[c]) : 128 * (above[c] + below[c]);
    if (largest > simd::kLargestTileSum) return false;
  }
  return true;
}

}  // namespace

int64_t WinogradWeight::width_at(int64_t column) const {
  return std::min(strip, round_up(columns, kLine) - column);
}

int64_t WinogradWeight::start_of(int64_t column) const { return column * kTileInputs * words; }

std::shared_ptr<const WinogradWeight> winograd_weight(const Context& context,
                                                      const conv::Packed& packed) {
  const bool is_integer = packed.dtype == DType::kInt8;
  const bool has_kernels =
      is_integer ? simd::winograd_code_kernels(false).multiply != nullptr
                 : packed.dtype == DType::kFloat32 || packed.dtype == DType::kBFloat16;
  if (context.device() != cpu() || !has_kernels || packed.depth() < kLeastDepth ||
      packed.shape != Dims{kTaps, kTaps, packed.depth(), packed.columns()}) {
    return nullptr;
  }
  Tensor given = conv::unpack(context, packed);
  if (is_integer && !has_small_sums(given, packed.features)) return nullptr;
  if (!is_integer) {
    given = astype(context, given, DType::kFloat32);
    const std::span values(given.data<float>(), given.size());
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      return nullptr;
  }
  // An excess is multiplied by the plain weight, so codes have its strips.
  WinogradWeight weight{packed.depth(), packed.columns(),
                        round_up(ceil_div(packed.depth(), is_integer ? 2 : 1), simd::kWordsAtOnce),
                        is_integer ? packed.strip : simd::kStrip<float>};
  weight.data = Tensor::zeros(context, {weight.start_of(round_up(weight.columns, kLine))},
                              is_integer ? DType::kInt32 : DType::kFloat32);
  if (is_integer) {
    transform(kIntegerTransform, given.data<int8_t>(), weight,
              static_cast<int16_t*>(weight.data.mutable_raw_data()));
  } else {
    transform(real_transform(), given.data<float>(), weight, weight.data.mutable_data<float>());
  }
  return std::make_shared<WinogradWeight>(std::move(weight));
}

}  // namespace skerry::maps
