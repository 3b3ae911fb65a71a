#include <algorithm>
#include <numeric>

#include "properties/call.h"
#include "reference/rows.h"
#include "skerry/rows/embedding.h"
#include "skerry/rows/hsigmoid.h"
#include "skerry/rows/optimizers.h"

namespace skerry::testing {
namespace {

struct DrawnRows {
  DrawnRows(Draw& draw, int64_t rows_in_all, int64_t width)
      : ids(draw.several(draw.extent(100), 0, rows_in_all - 1)),
        rows(draw.indices(ids)),
        values(draw.normal({std::ssize(ids), width})),
        height(draw.integer(rows_in_all)),
        merged(reference::merge(ids, values.values, width)) {}

  SelectedRows operator()(const Context& c, const Arguments& a) const {
    return {c, a[rows], a[values], a[height]};
  }

  Dims ids;
  Array rows;
  Array values;
  Integer height;
  reference::RowMap merged;
};

Call selected_rows_call(Draw& draw) {
  const int64_t height = draw.extent(50, 1);
  const int64_t width = draw.extent(40);
  const DrawnRows x(draw, height, width);
  const DrawnRows y(draw, height, width);
  reference::RowMap sum = x.merged;
  for (int64_t i = 0; i < std::ssize(y.ids); ++i) sum.add(y.ids[i], 1, y.values.values, i);
  return {
      [=](const Context& c, const Arguments& a) -> Results {
        const SelectedRows merged = merge(c, x(c, a));
        return {merged.rows(), merged.values(), to_dense(c, y(c, a)),
                add(c, x(c, a), y(c, a)).values()};
      },
      {as_values(x.merged.row_numbers()), x.merged.values(), y.merged.dense(height), sum.values()}};
}

Call embedding_call(Draw& draw) {
  const int64_t width = draw.extent(40);
  const DrawnRows grad(draw, draw.extent(50, 1), width);
  const Array table = draw.normal({grad.height.value, width});
  const Integer padding = draw.integer(draw.between(0, grad.height.value - 1));
  reference::RowMap looked_up{width};
  for (int64_t i = 0; i < std::ssize(grad.ids); ++i) looked_up.add(i, 1, table.values, grad.ids[i]);
  reference::RowMap expected = grad.merged;
  expected.rows.erase(padding.value);
  return {[=](const Context& c, const Arguments& a) -> Results {
            return {
                embedding_backward(c, a[grad.values], a[grad.rows], a[grad.height], {a[padding]})
                    .values(),
                embedding(c, a[grad.rows], a[table])};
          },
          {expected.values(), looked_up.values()}};
}

Call embedding_bag_call(Draw& draw) {
  const int64_t width = draw.extent(40);
  const Integer height = draw.integer(draw.extent(50, 1));
  reference::Bags bags{draw.several(draw.extent(100), 0, height.value - 1), {}, draw.chance()};
  const int64_t count = std::ssize(bags.ids);
  bags.starts = draw.several(draw.extent(20), 0, count);
  bags.starts.insert(bags.starts.end(), {0, count});
  std::ranges::sort(bags.starts);
  const bool with_end = draw.chance();

  const Array ids = draw.indices(bags.ids);
  const Array offsets = draw.indices({bags.starts.begin(), bags.starts.end() - (with_end ? 0 : 1)});
  const Array table = draw.normal({height.value, width});
  const Array grad = draw.normal({std::ssize(bags.starts) - 1, width});
  const auto weights = bags.mean ? std::nullopt : draw.maybe_normal({count});
  const Integer padding = draw.integer(bags.padding = draw.between(0, height.value - 1));
  if (weights) bags.weights = weights->values;
  const auto right = reference::embedding_bag(bags, table.values, width, grad.values);
  std::vector<Values> expected{right.out, right.grad_table.values()};
  if (weights) expected.push_back(right.grad_weights);
  const BagMode mode = bags.mean ? BagMode::kMean : BagMode::kSum;
  return {[=](const Context& c, const Arguments& a) {
            const EmbeddingBagOptions options{a[offsets], mode, a[weights], with_end, a[padding]};
            Results results{
                embedding_bag(c, a[ids], a[table], options),
                embedding_bag_backward(c, a[grad], a[ids], a[height], options).values()};
            if (weights) {
              results.push_back(per_sample_weights_backward(c, a[grad], a[ids], a[table], options));
            }
            return results;
          },
          expected};
}

struct DrawnClassifier {
  explicit DrawnClassifier(Draw& draw)
      : samples(draw.extent(30)),
        width(draw.extent(30)),
        classes(draw.integer(draw.extent(40, 2))),
        x(draw.normal({samples, width})),
        weight(draw.normal({classes.value - 1, width})),
        bias(draw.normal({classes.value - 1})) {}

  reference::HSigmoidResults expected(const Dims& labels, const Values& grad) const {
    std::vector<reference::Path> paths;
    for (const int64_t label : labels)
      paths.push_back(reference::default_path(label, classes.value));
    return reference::hsigmoid(paths, x.values, weight.values, bias.values, width, grad);
  }

  int64_t samples;
  int64_t width;
  Integer classes;
  Array x;
  Array weight;
  Array bias;
};

Call hsigmoid_loss_call(Draw& draw) {
  const DrawnClassifier in(draw);
  const Dims labels = draw.several(in.samples, 0, in.classes.value - 1);
  const Array label = draw.indices(labels);
  const Array grad = draw.normal({in.samples, 1});
  const reference::HSigmoidResults right = in.expected(labels, grad.values);

  // The default tree again, as custom paths.
  constexpr int64_t kDepth = 7;
  Dims nodes(in.samples * kDepth, -1);
  Dims bits(nodes.size());
  for (int64_t i = 0; i < in.samples; ++i) {
    int64_t at = i * kDepth;
    for (const reference::Turn& turn : reference::default_path(labels[i], in.classes.value)) {
      nodes[at] = turn.node;
      bits[at++] = turn.bit ? 1 : 0;
    }
  }
  const Array table = draw.indices(nodes, {in.samples, kDepth});
  const Array code = draw.indices(bits, {in.samples, kDepth});
  const bool custom = draw.chance();
  return {[=](const Context& c, const Arguments& a) -> Results {
            HSigmoidOptions options{a[in.bias]};
            if (custom) options.paths = {a[table], a[code]};
            const auto grads = hsigmoid_loss_backward(c, a[grad], a[in.x], a[label], a[in.classes],
                                                      a[in.weight], options);
            return {hsigmoid_loss(c, a[in.x], a[label], a[in.classes], a[in.weight], options),
                    grads.x, grads.weight.values(), *grads.bias};
          },
          {right.loss, right.grad_x, right.grad_weight.values(),
           right.grad_bias.dense(in.classes.value - 1)}};
}

Call hsigmoid_search_call(Draw& draw) {
  const DrawnClassifier in(draw);
  const int64_t classes = in.classes.value;
  const Integer k = draw.integer(draw.between(1, classes));
  const Array children = draw.array(download(ClassTree::balanced({}, classes).children()),
                                    {classes - 1, 2}, DType::kInt64);
  Values log_probs(in.samples * classes);
  for (int64_t label = 0; label < classes; ++label) {
    const Values loss = in.expected(Dims(in.samples, label), Values(in.samples)).loss;
    for (int64_t i = 0; i < in.samples; ++i) log_probs[i * classes + label] = -loss[i];
  }
  Values top;
  for (auto row = log_probs.begin(); row != log_probs.end(); row += classes) {
    top.resize(top.size() + k.value);
    std::partial_sort_copy(row, row + classes, top.end() - k.value, top.end(), std::greater());
  }
  const auto tree = draw.plan([children](const Context& c, const Arguments& a) {
    return ClassTree::from_children(c, a[children]);
  });
  return {[=](const Context& c, const Arguments& a) -> Results {
            const ClassTree built = tree(c, a);
            return {hsigmoid_top_k(c, a[in.x], built, a[k], a[in.weight], a[in.bias]).log_probs,
                    hsigmoid_log_prob(c, a[in.x], built, a[in.weight], a[in.bias])};
          },
          {top, log_probs}};
}

enum class Method : uint8_t { kLamb, kAdam, kSgd, kAdagrad };

template <Method method>
Call optimizer_call(Draw& draw) {
  const int64_t height = draw.extent(30, 1);
  const int64_t width = draw.extent(40, 1);
  const Dims shape{height, width};
  const DType sums = draw.dtype == DType::kFloat64 ? draw.dtype : DType::kFloat32;
  const auto state = [&](const Values& values, const Dims& extents, DType dtype) {
    return draw.written(draw.array(values, extents, dtype));
  };
  const Array p = draw.written(draw.normal(shape));
  const Values zeros(p.values.size());
  reference::Optimizer right{p.values, zeros, zeros, 0.25, 0.125};
  const Array m = state(zeros, shape, sums);
  const Array v = method == Method::kAdagrad ? state(Values(height), {height}, sums)
                                             : state(zeros, shape, sums);
  const Array b1pow = state({right.b1}, {1}, DType::kFloat64);
  const Array b2pow = state({right.b2}, {1}, DType::kFloat64);
  const Array step = state({0}, {1}, DType::kInt64);
  std::optional<Array> master;
  if (draw.dtype != sums && draw.chance()) master = state(p.values, shape, sums);
  const Real lr = draw.real(right.lr);
  const Real wd = draw.real(right.wd);
  const Real b1 = draw.real(right.b1);
  const Real b2 = draw.real(right.b2);
  const Real eps = draw.real(right.eps = 0.125);  // Large, so that a sum near 0 is no cliff.

  const DrawnRows sparse(draw, height, width);
  const auto dense = draw.chance(3) ? std::optional(draw.normal(shape)) : std::nullopt;
  const bool lazy = method == Method::kAdagrad || draw.chance();
  reference::RowMap g = dense ? reference::RowMap{width} : sparse.merged;
  for (int64_t row = 0; row < height && (dense || (!lazy && !sparse.ids.empty())); ++row) {
    g.add(row, dense ? 1 : 0, dense ? dense->values : zeros, row);
  }
  const bool variant = draw.chance();
  if (method == Method::kLamb) right.lamb(g, lazy && !dense, variant);
  if (method == Method::kAdam) right.adam(g, variant);
  if (method == Method::kSgd) right.sgd(g, right.b1, variant);
  if (method == Method::kAdagrad) right.rowwise_adagrad(g);
  right.v.resize(v.values.size());

  return {[=](const Context& c, const Arguments& a) -> Results {
            const Gradient grad = dense ? Gradient(a[*dense]) : sparse(c, a);
            const MixedPrecision mixed{a[master]};
            if (method == Method::kLamb) {
              lamb_step(c, a[p], grad, {a[m], a[v], a[b1pow], a[b2pow]},
                        {a[lr], a[wd], a[b1], a[b2], a[eps], variant, lazy}, mixed);
            } else if (method == Method::kAdam) {
              adam_step(c, a[p], grad, {a[m], a[v], a[step]},
                        {a[lr], a[wd], a[b1], a[b2], a[eps], variant, lazy}, mixed);
            } else if (method == Method::kSgd) {
              sgd_step(c, a[p], grad, a[m], {a[lr], a[wd], a[b1], variant, lazy}, mixed);
            } else {
              rowwise_adagrad_step(c, a[p], grad, a[v], {a[lr], a[wd], a[eps]}, mixed);
            }
            return {a[p], a[m], a[v]};
          },
          {right.p, right.m, right.v}};
}

}  // namespace

std::vector<Op> row_ops() {
  return {{"selected_rows", selected_rows_call},
          {"embedding", embedding_call},
          {"embedding_bag", embedding_bag_call},
          {"hsigmoid_loss", hsigmoid_loss_call},
          {"hsigmoid_search", hsigmoid_search_call},
          {"lamb_step", optimizer_call<Method::kLamb>},
          {"adam_step", optimizer_call<Method::kAdam>},
          {"sgd_step", optimizer_call<Method::kSgd>},
          {"rowwise_adagrad_step", optimizer_call<Method::kAdagrad>}};
}

}  // namespace skerry::testing
