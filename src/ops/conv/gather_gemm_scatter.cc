#include "skerry/conv/gather_gemm_scatter.h"

#include <utility>

#include "base/check.h"
#include "base/real.h"
#include "ops/conv/kernels.h"
#include "ops/conv/output.h"
#include "ops/conv/row_list.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

constexpr std::string_view kGatherGemmScatter = "gather_gemm_scatter";

/// One call. Construction checks all that needs no look at the data.
class Call {
 public:
  Call(const Context& context, const Tensor& a, const Tensor& b,
       const GatherGemmScatterOptions& options)
      : context_(context),
        a_(a),
        b_(b),
        options_(options),
        is_outer_(options.form == GemmForm::kTN),
        other_rows_(is_outer_ ? options.b_rows : options.c_rows) {
    const Arguments arguments(kGatherGemmScatter, context);
    arguments.check("a", a, 2);
    arguments.check("b", b, 2);
    check_real(kGatherGemmScatter, "a", a.dtype());
    arguments.check("b", b, b.shape(), a.dtype());
    if (is_outer_ ? options.c_rows : options.b_rows) {
      fail(kGatherGemmScatter, "{}",
           is_outer_ ? "form TN takes no c_rows" : "only form TN takes b_rows");
    }
    if (options.beta != 0 && !options.c)
      fail(kGatherGemmScatter, "beta is {}, but there is no c", options.beta);
    count_ = length_of("a_rows", options.a_rows, a.shape()[0]);
    shape_ = is_outer_ ? outer_shape() : row_shape();
    if (options.c) arguments.check("c", *options.c, shape_, a.dtype());
    if (options.out) arguments.check_out(*options.out, shape_, a.dtype());
  }

  Tensor run() {
    conv::RowLists lists = check_lists();
    const Tensor out = make_out();
    const std::optional<Tensor> c = options_.beta != 0 ? options_.c : std::nullopt;
    if (out.size() == 0 || (count_ == 0 && !is_outer_)) return out.on(context_.stream());
    const bool c_is_ready =
        !c || (has_dense_rows(*c) && (same_elements(*c, out) || !overlap(*c, out)));
    if (is_outer_ || !lists.other || (has_dense_rows(out) && c_is_ready))
      return multiply_into(out, c, lists);

    // Only the listed rows make the detour, so that the cost does not follow the whole matrix.
    const Tensor rows = *lists.other;
    lists.other.reset();
    const Tensor listed = c ? conv::gather_rows(context_, *c, rows)
                            : Tensor::empty(context_, {count_, shape_[1]}, out.dtype());
    multiply_into(listed, c ? std::optional(listed) : std::nullopt, lists);
    conv::scatter_rows(context_, listed, rows, out);
    return out.on(context_.stream());
  }

 private:
  int64_t length_of(std::string_view name, const std::optional<Tensor>& rows,
                    int64_t otherwise) const {
    if (rows) {
      Arguments(kGatherGemmScatter, context_).check(name, *rows, 1);
      check_dtype<int32_t, int64_t>(kGatherGemmScatter, name, rows->dtype());
    }
    const int64_t length = rows ? rows->size() : otherwise;
    if (length > kMaxRows)
      fail(kGatherGemmScatter, "at most {} rows can be multiplied, got {}", kMaxRows, length);
    return length;
  }

  void check_length(std::string_view name, int64_t otherwise) const {
    const int64_t length = length_of(name, other_rows_, otherwise);
    if (length != count_) {
      fail(kGatherGemmScatter, "{} gives {} rows but {} gives {}", options_.a_rows ? "a_rows" : "a",
           count_, other_rows_ ? name : "b", length);
    }
  }

  Dims outer_shape() const {
    check_length("b_rows", b_.shape()[0]);
    return {a_.shape()[1], b_.shape()[1]};
  }

  Dims row_shape() const {
    const int depth_axis = options_.form == GemmForm::kNT ? 1 : 0;
    if (b_.shape()[depth_axis] != a_.shape()[1]) {
      fail(kGatherGemmScatter, "form {} cannot multiply a of shape {} by b of shape {}",
           depth_axis == 1 ? "NT" : "NN", a_.shape(), b_.shape());
    }
    check_length("c_rows", count_);
    int64_t height = count_;
    if (options_.c_rows) {
      const Tensor* given = if_present(options_.out ? options_.out : options_.c);
      height = given != nullptr && given->ndim() > 0 ? given->shape()[0] : kMaxRows;
    }
    return {height, b_.shape()[1 - depth_axis]};
  }

  conv::RowLists check_lists() {
    std::optional<conv::RowList> a;
    std::optional<conv::RowList> other;
    if (options_.a_rows)
      a.emplace(kGatherGemmScatter, context_, "a_rows", *options_.a_rows, a_.shape()[0], false);
    if (other_rows_) {
      other.emplace(kGatherGemmScatter, context_, is_outer_ ? "b_rows" : "c_rows", *other_rows_,
                    is_outer_ ? b_.shape()[0] : shape_[0], /*must_be_distinct=*/!is_outer_);
    }
    conv::RowLists lists{count_};
    if (a) lists.a = a->checked();
    if (other) {
      lists.other = other->checked();
      if (!is_outer_ && !options_.out && !options_.c) shape_[0] = other->end();
    }
    return lists;
  }

  Tensor make_out() const {
    if (options_.out) return *options_.out;
    if (!options_.c_rows) return Tensor::empty(context_, shape_, a_.dtype());
    return options_.c ? clone(context_, *options_.c) : Tensor::zeros(context_, shape_, a_.dtype());
  }

  /// `matrix` in a form that a kernel can read. If that takes a copy, and `rows` lists few of its
  /// rows, only those are copied and the list is dropped.
  Tensor factor(const Tensor& matrix, std::optional<Tensor>& rows,
                const conv::Output& output) const {
    if (has_dense_rows(matrix) && !overlap(matrix, output.target())) return matrix;
    if (!rows || count_ >= matrix.shape()[0]) return clone(context_, matrix);
    Tensor listed = conv::gather_rows(context_, matrix, *rows);
    rows.reset();
    return listed;
  }

  Tensor multiply_into(const Tensor& out, const std::optional<Tensor>& c,
                       conv::RowLists lists) const {
    const conv::Output output(context_, out);
    conv::Epilogue epilogue{.alpha = options_.alpha, .beta = options_.beta};
    if (c) epilogue.residual = output.apart_or_same(with_dense_rows(context_, *c));
    const Tensor a = factor(a_, lists.a, output);
    if (is_outer_) {
      const Tensor b = factor(b_, lists.other, output);
      multiply(lists, conv::OuterProduct{a, b, epilogue, options_.allow_tf32, output.target()});
    } else {
      const Tensor b = output.apart(packed(context_, b_))
                           .as_strided({1, b_.shape()[0], b_.shape()[1]}, {0, b_.shape()[1], 1});
      multiply(lists, conv::RowProduct{a, b, options_.form == GemmForm::kNT, epilogue,
                                       options_.allow_tf32, output.target()});
    }
    return output.finish();
  }

  template <class Product>
  void multiply(const conv::RowLists& lists, const Product& product) const {
    const TensorOperation operation(context_.stream(), kGatherGemmScatter,
                                    {&product.a, &product.b, if_present(product.epilogue.residual)},
                                    {&product.out});
    visit_platform(context_, [&](auto on) { conv::multiply_listed(on, context_, lists, product); });
  }

  const Context& context_;
  const Tensor& a_;
  const Tensor& b_;
  const GatherGemmScatterOptions& options_;
  const bool is_outer_;
  const std::optional<Tensor>& other_rows_;
  int64_t count_ = 0;
  Dims shape_;
};

}  // namespace

Tensor gather_gemm_scatter(const Context& context, const Tensor& a, const Tensor& b,
                           const GatherGemmScatterOptions& options) {
  return Call(context, a, b, options).run();
}

}  // namespace skerry
