// The forward transform of one line, in O(n log n) for every n.
#pragma once

#include <complex>
#include <cstdint>
#include <kissfft.hh>
#include <optional>
#include <span>
#include <vector>

namespace skerry::detail {

/// Works in double for either precision: KISS FFT is scalar code, and computes its twiddle factors
/// in the precision of its elements.
class LineFft {
 public:
  using Complex = std::complex<double>;

  explicit LineFft(int64_t size);

  int64_t size() const { return size_; }

  /// One thread's scratch.
  class Worker {
   public:
    explicit Worker(const LineFft& fft);

    /// Fill this before each `transform`.
    std::span<Complex> input() { return {input_.data(), static_cast<size_t>(fft_.size_)}; }

    std::span<const Complex> transform();

   private:
    void convolve_with_chirp();

    const LineFft& fft_;
    std::optional<kissfft<double>> own_kiss_;
    std::vector<Complex> input_;
    std::vector<Complex> output_;
  };

 private:
  int64_t size_;
  int64_t kiss_size_;  // Larger than `size_` where Bluestein's algorithm is used.
  kissfft<double> kiss_;
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
};

}  // namespace skerry::detail
