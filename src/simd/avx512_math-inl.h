// exp, log and sqrt from the instructions that only AVX-512 has. math-inl.h includes this for that
// target, inside its namespace.

/// 2^(j / 16), for j from 0 to 15.
template <class T>
alignas(64) inline constexpr T kSixteenthPowers[] = {
    T(0x1.0000000000000p0), T(0x1.0b5586cf9890fp0), T(0x1.172b83c7d517bp0), T(0x1.2387a6e756238p0),
    T(0x1.306fe0a31b715p0), T(0x1.3dea64c123422p0), T(0x1.4bfdad5362a27p0), T(0x1.5ab07dd485429p0),
    T(0x1.6a09e667f3bcdp0), T(0x1.7a11473eb0187p0), T(0x1.8ace5422aa0dbp0), T(0x1.9c49182a3f090p0),
    T(0x1.ae89f995ad3adp0), T(0x1.c199bdd85529cp0), T(0x1.d5818dcfba487p0), T(0x1.ea4afa2a490dap0)};

/// By Horner's rule, with the constant term first.
template <class V, class... Higher>
HWY_INLINE V polynomial(V x, double constant, Higher... higher) {
  const V term = hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(constant));
  if constexpr (sizeof...(Higher) == 0) {
    return term;
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, term);
  }
}

/// exp(x) = 2^n exp(x - n ln 2), where n is in sixteenths. One instruction scales by n's whole
/// part. It also overflows, underflows and keeps a NaN, as do `Min` and `Max` with the NaN second.
template <class T>
HWY_INLINE hn::Vec512<T> exp_by_table(hn::Vec512<T> given) {
  const hn::Full512<T> d;
  // The first part of ln 2 has so few bits that its product with n is exact.
  constexpr double kLn2High = 0x1.62ep-1;
  constexpr double kLn2Low = 0x1.0bfbe8e7bcd5ep-15;
  const auto x = hn::Min(hn::Set(d, 1100), hn::Max(hn::Set(d, -1100), given));
  // The last bit of this sum is worth a sixteenth, so its last four index the table.
  const auto offset = hn::Set(d, T(sizeof(T) == 4 ? 0x1.8p19 : 0x1.8p48));
  const auto rounded = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<T>), offset);
  const auto index = hn::BitCast(hn::RebindToSigned<decltype(d)>(), rounded).raw;
  const auto n = hn::Sub(rounded, offset);
  const auto r =
      hn::NegMulAdd(n, hn::Set(d, T(kLn2Low)), hn::NegMulAdd(n, hn::Set(d, T(kLn2High)), x));
  const auto table = hn::Load(d, kSixteenthPowers<T>).raw;
  if constexpr (sizeof(T) == 4) {
    const hn::Vec512<T> power{_mm512_permutexvar_ps(index, table)};
    const auto series = hn::Mul(r, polynomial(r, 1, 1. / 2, 1. / 6));
    return {_mm512_scalef_ps(hn::MulAdd(power, series, power).raw, n.raw)};
  } else {
    const hn::Vec512<T> power{
        _mm512_permutex2var_pd(table, index, hn::Load(d, kSixteenthPowers<T> + 8).raw)};
    const auto series =
        hn::Mul(r, polynomial(r, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040));
    return {_mm512_scalef_pd(hn::MulAdd(power, series, power).raw, n.raw)};
  }
}

/// log(x) = n ln 2 + log(1 + f), for f from -1/4 to 1/2. The instructions that split x take
/// subnormals, make n infinite for 0 and infinity, and make f NaN for a negative number.
HWY_INLINE hn::Vec512<float> log_by_parts(hn::Vec512<float> x) {
  using V = hn::Vec512<float>;
  const hn::Full512<float> d;
  const V mantissa{_mm512_getmant_ps(x.raw, _MM_MANT_NORM_p75_1p5, _MM_MANT_SIGN_nan)};
  const V n = hn::Sub(V{_mm512_getexp_ps(x.raw)}, V{_mm512_getexp_ps(mantissa.raw)});
  const V f = hn::Sub(mantissa, hn::Set(d, 1));
  // The minimax fit of (log(1 + f) - f) / f², which leaves a relative error of 3e-8 in the result.
  const V rest = polynomial(f, -0.5000006, 0.3333355, -0.24993442, 0.19977078, -0.16822812,
                            0.14983916, -0.12067364, 0.05413244);
  return hn::MulAdd(n, hn::Set(d, std::numbers::ln2_v<float>), hn::MulAdd(hn::Mul(rest, f), f, f));
}

HWY_INLINE hn::Vec512<double> log_by_parts(hn::Vec512<double> x) {
  using V = hn::Vec512<double>;
  const hn::Full512<double> d;
  // The mantissa of -0 keeps its sign, and 1 + that would be no divisor.
  const V mantissa = hn::Abs(V{_mm512_getmant_pd(x.raw, _MM_MANT_NORM_p75_1p5, _MM_MANT_SIGN_nan)});
  const V n = hn::Sub(V{_mm512_getexp_pd(x.raw)}, V{_mm512_getexp_pd(mantissa.raw)});
  const V f = hn::Sub(mantissa, hn::Set(d, 1));
  // log(1 + f) = 2 atanh(s) = 2s + s³ rest, and 2s = f - s f.
  const V s = hn::Div(f, hn::Add(mantissa, hn::Set(d, 1)));
  const V square = hn::Mul(s, s);
  const V rest = polynomial(square, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15,
                            2. / 17, 2. / 19, 2. / 21);
  return hn::MulAdd(n, hn::Set(d, std::numbers::ln2),
                    hn::NegMulAdd(s, hn::NegMulAdd(square, rest, f), f));
}

/// The bits of `Sqrt`, without waiting for the divider. A last step of Newton's is taken a little
/// too short and a little too long, so where both round alike, the exact root does too.
HWY_INLINE hn::Vec512<double> sqrt_by_steps(hn::Vec512<double> x) {
  const hn::Full512<double> d;
  const auto is_not_zero = hn::Ne(x, hn::Zero(d));
  const hn::Vec512<double> guess{_mm512_maskz_rsqrt14_pd(is_not_zero.raw, x.raw)};
  const auto rough = hn::Mul(x, guess);
  const auto error = hn::NegMulAdd(rough, guess, hn::Set(d, 1));
  const auto growth = hn::Mul(error, polynomial(error, 1. / 2, 3. / 8));
  const auto root = hn::MulAdd(rough, growth, rough);  // To 40 bits, as is its inverse.
  const auto step = hn::Mul(hn::NegMulAdd(root, root, x), hn::MulAdd(guess, growth, guess));
  const auto under = hn::MulAdd(step, hn::Set(d, 0.5 - 0x1p-36), root);
  const auto over = hn::MulAdd(step, hn::Set(d, 0.5 + 0x1p-36), root);
  const auto step_underflows = hn::And(is_not_zero, hn::Lt(x, hn::Set(d, 0x1p-800)));
  if (HWY_LIKELY(hn::AllTrue(d, hn::AndNot(step_underflows, hn::Eq(under, over))))) return under;
  return hn::Sqrt(x);
}
