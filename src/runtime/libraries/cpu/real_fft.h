// The transforms between a line of n real numbers and the first n / 2 + 1 of its frequencies.
//
// For an even n, neighbours are taken as one complex number, which halves the work. The spectra of
// the even and of the odd elements are then the two symmetric parts of that transform.
#pragma once

#include <complex>
#include <cstdint>
#include <numbers>
#include <span>
#include <vector>

#include "runtime/libraries/cpu/line_fft.h"

namespace skerry::detail {

class RealFft {
  using Complex = LineFft::Complex;

 public:
  explicit RealFft(int64_t size) : size_(size), complex_(size % 2 == 0 ? size / 2 : size) {
    for (int64_t k = 0; size % 2 == 0 && k <= size / 2; ++k) {
      const double turns = static_cast<double>(k) / static_cast<double>(size);
      twiddles_.push_back(Complex(0, -1) * std::polar(1.0, -2 * std::numbers::pi * turns));
    }
  }

  /// What the workers are made for.
  const LineFft& complex() const { return complex_; }

  template <class Real>
  void forward(LineFft::Worker& worker, const Real* signal, std::complex<Real>* spectrum) const {
    const std::span<Complex> line = worker.input();
    const int64_t n = complex_.size();
    const bool is_paired = n != size_;
    for (int64_t j = 0; j < n; ++j)
      line[j] = is_paired ? Complex(signal[2 * j], signal[2 * j + 1]) : Complex(signal[j]);
    const std::span<const Complex> z = worker.transform();
    for (int64_t k = 0; k <= size_ / 2; ++k) {
      if (is_paired && (k == 0 || k == n)) {
        spectrum[k] = static_cast<Real>(z[0].real() + (k == 0 ? 1 : -1) * z[0].imag());
      } else {
        spectrum[k] = std::complex<Real>(is_paired ? 0.5 * mix(z[k], z[n - k], k) : z[k]);
      }
    }
  }

  /// It is the forward transform between two conjugations. The imaginary parts that a real
  /// signal's spectrum lacks are ignored.
  template <class Real>
  void inverse(LineFft::Worker& worker, const std::complex<Real>* spectrum, Real* signal) const {
    const std::span<Complex> line = worker.input();
    const int64_t n = complex_.size();
    const bool is_paired = n != size_;
    const auto mirrored = [&](int64_t k) {
      return Complex(spectrum[k].real(), k == 0 || 2 * k == size_ ? 0 : -spectrum[k].imag());
    };
    for (int64_t k = 0; k < n; ++k) {
      line[k] = is_paired    ? mix(mirrored(k), mirrored(n - k), k)
                : 2 * k <= n ? mirrored(k)
                             : Complex(spectrum[n - k]);
    }
    const std::span<const Complex> z = worker.transform();
    for (int64_t j = 0; j < n; ++j) {
      signal[is_paired ? 2 * j : j] = static_cast<Real>(z[j].real());
      if (is_paired) signal[2 * j + 1] = static_cast<Real>(-z[j].imag());
    }
  }

 private:
  Complex mix(Complex own, Complex opposite, int64_t k) const {
    return own + std::conj(opposite) + twiddles_[k] * (own - std::conj(opposite));
  }

  int64_t size_;
  LineFft complex_;
  std::vector<Complex> twiddles_;  // -i exp(-2 pi i k / n)
};

}  // namespace skerry::detail
