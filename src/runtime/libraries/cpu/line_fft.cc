#include "runtime/libraries/cpu/line_fft.h"

#include <algorithm>
#include <bit>
#include <numbers>

namespace skerry::detail {
namespace {

/// KISS FFT has butterflies for primes up to this. For others it writes to scratch in the plan.
constexpr int64_t kLargestBuiltInPrime = 5;

/// It spends p operations per element on a prime factor p. Past this one, Bluestein's algorithm,
/// which turns the transform into a convolution of any convenient size, costs less.
constexpr int64_t kLargestDirectPrime = 43;

bool has_prime_above(int64_t n, int64_t limit) {
  for (int64_t factor = 2; factor <= limit; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n > 1;
}

int64_t kiss_size_for(int64_t size) {
  if (!has_prime_above(size, kLargestDirectPrime)) return size;
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * size - 1)));
}

}  // namespace

LineFft::LineFft(int64_t size)
    : size_(size), kiss_size_(kiss_size_for(size)), kiss_(kiss_size_, /*inverse=*/false) {
  if (kiss_size_ == size_) return;
  chirp_.resize(size_);
  std::vector<Complex> taps(kiss_size_);
  for (int64_t j = 0; j < size_; ++j) {
    // Reduced as an integer, since j² would lose the angle's low bits in floating point.
    const auto half_turns = static_cast<double>(j * j % (2 * size_)) / static_cast<double>(size_);
    chirp_[j] = std::polar(1.0, -std::numbers::pi * half_turns);
    taps[j] = std::conj(chirp_[j]) / static_cast<double>(kiss_size_);
    taps[(kiss_size_ - j) % kiss_size_] = taps[j];
  }
  filter_.resize(kiss_size_);
  kiss_.transform(taps.data(), filter_.data());
}

LineFft::Worker::Worker(const LineFft& fft)
    : fft_(fft), input_(fft.kiss_size_), output_(fft.kiss_size_) {
  // A size of 1 takes the same route as the other primes.
  if (fft.kiss_size_ == 1 || has_prime_above(fft.kiss_size_, kLargestBuiltInPrime)) {
    own_kiss_.emplace(fft.kiss_);
  }
}

std::span<const LineFft::Complex> LineFft::Worker::transform() {
  if (fft_.chirp_.empty()) {
    (own_kiss_ ? *own_kiss_ : fft_.kiss_).transform(input_.data(), output_.data());
  } else {
    convolve_with_chirp();
  }
  return {output_.data(), static_cast<size_t>(fft_.size_)};
}

void LineFft::Worker::convolve_with_chirp() {
  for (int64_t j = 0; j < fft_.size_; ++j) input_[j] *= fft_.chirp_[j];
  std::fill(input_.begin() + fft_.size_, input_.end(), Complex{});
  fft_.kiss_.transform(input_.data(), output_.data());
  // The inverse transform is the forward one between two conjugations.
  for (int64_t j = 0; j < fft_.kiss_size_; ++j) input_[j] = std::conj(output_[j] * fft_.filter_[j]);
  fft_.kiss_.transform(input_.data(), output_.data());
  for (int64_t j = 0; j < fft_.size_; ++j) output_[j] = std::conj(output_[j]) * fft_.chirp_[j];
}

}  // namespace skerry::detail
