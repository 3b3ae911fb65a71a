// The tile engine's two backward passes. A line has one vector on the side of the scores and one on
// the side of the values: q and grad_out for a row, k and v for a column.
#include "ops/attention/cuda/tile_kernel.cuh"

namespace skerry::attention::gpu {
namespace {

template <class T, int kWidth, Lines kWalked>
struct TileDifferentiator : TilePass<T, kWidth, kWalked, 2> {
  using Base = TilePass<T, kWidth, kWalked, 2>;
  using Operands = BackwardOperands;
  using Values = Fragments<Base::kSpan>;

  /// Zeros where an entry is absent or removed.
  struct Terms {
    Values weights;  ///< Before dropout.
    Values slopes;   ///< The scores' gradient.
  };

  __device__ TileDifferentiator(const Operands& operands, const Layout& of, const TileSeat& seat)
      : Base(operands.in, of, seat),
        grads(operands.grads),
        row_terms(operands.terms_of<float>(seat.slice)) {}

  /// `terms_at(j, i)` gives the `RowTerms` of a place.
  template <class TermsAt>
  __device__ __forceinline__ Terms differentiate(int stage, const typename Base::StepPlaces& places,
                                                 TermsAt terms_at) const {
    Values weights = Base::own(0).template dot<Base::kSpan>(Base::others(stage, 0));
    Values slopes = Base::own(1).template dot<Base::kSpan>(Base::others(stage, 1));
    places.scale_and_bias(weights);
    places.zero_dropped(slopes);
    Values::for_each([&](int j, int i) {
      const RowTerms<float> row = terms_at(j, i);
      weights.at[j][i] = fast_exp(weights.at[j][i] - row.greatest) * row.inverse;
      slopes.at[j][i] = weights.at[j][i] * fma(gain(), slopes.at[j][i], -row.mean);
    });
    places.fill_removed(weights, 0);
    places.fill_removed(slopes, 0);
    return {weights, slopes};
  }

  __device__ __forceinline__ void write(int index, Fragments<kWidth>& sums, float factor,
                                        const Rows<T>& to) const {
    sums.scale(factor, factor);
    Base::own(index).write_through(sums, to, this->first_line, this->lines());
  }

  __device__ float scale() const { return static_cast<float>(this->in.scale); }
  __device__ float gain() const { return static_cast<float>(this->in.dropout.gain); }

  const AttentionGradients& grads;
  const RowTerms<float>* row_terms;
};

template <class T, int kWidth>
class TileRowPass : public TileDifferentiator<T, kWidth, Lines::kRows> {
  using Base = TileDifferentiator<T, kWidth, Lines::kRows>;
  using Base::grads, Base::others;

 public:
  using Sums = TileSums<kWidth, 1>;
  static constexpr int kResidentBlocks = 2;

  __device__ TileRowPass(const BackwardOperands& operands, const Layout& of, const TileSeat& seat)
      : Base(operands, of, seat), own_terms_{terms_of_line(0), terms_of_line(1)} {}

  __device__ __forceinline__ void load_lines() const {
    this->load_own(0, this->q());
    this->load_own(1, this->grad_out(grads));
  }

  __device__ __forceinline__ void load_neighbours(int stage, int32_t first) const {
    this->load_keys_and_values(stage, first);
  }

  __device__ __forceinline__ void visit(Sums& sums, int stage,
                                        const typename Base::StepPlaces& places) const {
    const auto slopes =
        this->differentiate(stage, places, [&](int, int i) { return own_terms_[i / 2]; }).slopes;
    if (grads.bias) places.store(grads.bias, slopes);
    others(stage, 0).add_to(sums.vectors[0], slopes, 1);
  }

  __device__ static void settle(Sums& /*sums*/) {}

  __device__ __forceinline__ void finish(Sums& sums) const {
    this->write(0, sums.vectors[0], this->scale(), this->like_q(grads.q));
  }

 private:
  __device__ RowTerms<float> terms_of_line(int half) const {
    return this->row_terms[min(this->first_line + own_line(half), this->lines() - 1)];
  }

  RowTerms<float> own_terms_[2];
};

template <class T, int kWidth>
class TileColumnPass : public TileDifferentiator<T, kWidth, Lines::kColumns> {
  using Base = TileDifferentiator<T, kWidth, Lines::kColumns>;
  using Base::grads, Base::others;

 public:
  using Base::Base;
  using Sums = TileSums<kWidth, 2>;
  static constexpr int kResidentBlocks = 2;

  __device__ __forceinline__ void load_lines() const {
    this->load_own(0, this->k());
    this->load_own(1, this->v());
  }

  __device__ __forceinline__ void load_neighbours(int stage, int32_t first) const {
    others(stage, 0).template load<Base::kSpan>(this->q(), first, this->neighbours());
    others(stage, 1).template load<Base::kSpan>(this->grad_out(grads), first, this->neighbours());
    if (const auto i = static_cast<int>(threadIdx.x); i < Base::kSpan) {
      cuda::async_copy_16(Base::terms(stage) + i,
                          this->row_terms + min(first + i, this->neighbours() - 1));
    }
  }

  __device__ __forceinline__ void visit(Sums& sums, int stage,
                                        const typename Base::StepPlaces& places) const {
    auto [weights, slopes] = this->differentiate(
        stage, places, [&](int j, int i) { return Base::terms(stage)[own_column(j) + i % 2]; });
    places.zero_dropped(weights);
    others(stage, 0).add_to(sums.vectors[0], slopes, 1);
    others(stage, 1).add_to(sums.vectors[1], weights, kWeightLift<T>);
  }

  __device__ __forceinline__ static void settle(Sums& sums) {
    sums.vectors[1].scale(1 / kWeightLift<T>, 1 / kWeightLift<T>);
  }

  __device__ __forceinline__ void finish(Sums& sums) const {
    this->write(0, sums.vectors[0], this->scale(), this->like_k(grads.k));
    this->write(1, sums.vectors[1], this->gain(), this->like_v(grads.v));
  }
};

}  // namespace

TileResults sum_tiles(const Context& context, const Route& route, const BackwardOperands& operands,
                      Lines lines) {
  if (operands.grads.grad_scores) return {};
  return lines == Lines::kRows
             ? queue_tiles<TileRowPass>(context, BackwardOperands::kOp, route, operands)
             : queue_tiles<TileColumnPass>(context, BackwardOperands::kOp, route, operands);
}

}  // namespace skerry::attention::gpu
