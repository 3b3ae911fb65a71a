#include "reference/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace skerry::reference {
namespace {

constexpr double kRemoved = -std::numeric_limits<double>::infinity();

double element_or(const Values& values, int64_t i, double absent) {
  return values.empty() ? absent : values[i];
}

int64_t stacked_column(const EdgeLists& edges, int64_t edge, int64_t group = 1) {
  return edges.slice_of(edge) / group * edges.num_columns + edges.columns[edge];
}

}  // namespace

Values sddmm(const EdgeLists& edges, const Values& a, const Values& b, int64_t width) {
  Values out(edges.size());
  for (int64_t e = 0; e < edges.size(); ++e) {
    const int64_t i = edges.stacked_row(e) * width;
    const int64_t j = stacked_column(edges, e) * width;
    for (int64_t c = 0; c < width; ++c) out[e] += a[i + c] * b[j + c];
  }
  return out;
}

Values spmm(const EdgeLists& edges, const Values& values, const Values& b, int64_t width) {
  Values out(edges.slices * edges.num_rows * width);
  for (int64_t e = 0; e < edges.size(); ++e) {
    const int64_t i = edges.stacked_row(e) * width;
    const int64_t j = stacked_column(edges, e) * width;
    for (int64_t c = 0; c < width; ++c) out[i + c] += values[e] * b[j + c];
  }
  return out;
}

Product spmm_mean(const EdgeLists& edges, const Values& values, const Values& b, const Values& grad,
                  int64_t width) {
  Values lengths(edges.slices * edges.num_rows);
  for (int64_t e = 0; e < edges.size(); ++e) ++lengths[edges.stacked_row(e)];
  const auto averaged = [&](Values numbers) {
    for (int64_t e = 0; e < edges.size(); ++e) numbers[e] /= lengths[edges.stacked_row(e)];
    return numbers;
  };
  return {spmm(edges, averaged(values), b, width), averaged(sddmm(edges, grad, b, width)),
          spmm(edges.transposed(), averaged(values), grad, width)};
}

Product spmm_max(const EdgeLists& edges, const Values& values, const Values& b, const Values& grad,
                 int64_t width) {
  Product out{Values(grad.size()), Values(values.size()), Values(b.size())};
  Values ties(grad.size());
  const auto for_each_term = [&](auto use) {
    for (int64_t e = 0; e < edges.size(); ++e) {
      const int64_t column = edges.slice_of(e) * edges.num_columns + edges.columns[e];
      for (int64_t c = 0; c < width; ++c)
        use(e, edges.stacked_row(e) * width + c, column * width + c);
    }
  };
  for_each_term([&](int64_t e, int64_t i, int64_t j) {
    const double term = values[e] * b[j];
    if (ties[i] == 0 || term > out.result[i]) {
      out.result[i] = term;
      ties[i] = 0;
    }
    ties[i] += term == out.result[i] ? 1 : 0;
  });
  for_each_term([&](int64_t e, int64_t i, int64_t j) {
    if (values[e] * b[j] != out.result[i]) return;
    out.left[e] += grad[i] / ties[i] * b[j];
    out.right[j] += grad[i] / ties[i] * values[e];
  });
  return out;
}

Product additive_scores(const EdgeLists& edges, const Values& a, const Values& b,
                        const Values& weight, const Values& grad, int64_t width, double slope) {
  Product out{Values(grad.size()), Values(a.size()), Values(b.size()), Values(weight.size())};
  for (int64_t e = 0; e < edges.size(); ++e) {
    for (int64_t c = 0; c < width; ++c) {
      const int64_t i = edges.stacked_row(e) * width + c;
      const int64_t j = (edges.slice_of(e) * edges.num_columns + edges.columns[e]) * width + c;
      const int64_t w = edges.slice_of(e) * width + c;
      const double gate = a[i] + b[j] > 0 ? 1 : slope;
      out.result[e] += weight[w] * gate * (a[i] + b[j]);
      out.left[i] += grad[e] * weight[w] * gate;
      out.right[j] += grad[e] * weight[w] * gate;
      out.weight[w] += grad[e] * gate * (a[i] + b[j]);
    }
  }
  return out;
}

Values softmax(const EdgeLists& edges, const Values& values) {
  Values greatest(edges.slices * edges.num_rows, kRemoved);
  Values sums(greatest.size());
  Values out(edges.size());
  for (int64_t e = 0; e < edges.size(); ++e) {
    greatest[edges.stacked_row(e)] = std::max(greatest[edges.stacked_row(e)], values[e]);
  }
  for (int64_t e = 0; e < edges.size(); ++e) {
    if (values[e] != kRemoved) out[e] = std::exp(values[e] - greatest[edges.stacked_row(e)]);
    sums[edges.stacked_row(e)] += out[e];
  }
  for (int64_t e = 0; e < edges.size(); ++e) {
    if (values[e] != kRemoved) out[e] /= sums[edges.stacked_row(e)];
  }
  return out;
}

Values softmax_backward(const EdgeLists& edges, const Values& grad, const Values& output) {
  Values means(edges.slices * edges.num_rows);
  Values out(edges.size());
  for (int64_t e = 0; e < edges.size(); ++e) means[edges.stacked_row(e)] += output[e] * grad[e];
  for (int64_t e = 0; e < edges.size(); ++e) {
    out[e] = output[e] * (grad[e] - means[edges.stacked_row(e)]);
  }
  return out;
}

AttentionResults attend(const Attention& in, const Values& grad_output,
                        const Values& grad_weights) {
  const EdgeLists& edges = in.edges;
  const int64_t d = in.key_width;
  const int64_t dv = in.value_width;
  const auto for_each_kept = [&](auto use) {
    for (int64_t e = 0; e < edges.size(); ++e) {
      if (element_or(in.bias, e, 0) == kRemoved) continue;
      use(e, edges.stacked_row(e), stacked_column(edges, e, in.group));
    }
  };
  const auto key = [&](int64_t e, int64_t j, int64_t c) {
    return in.k[j * d + c] + element_or(in.edge_keys, e * d + c, 0);
  };

  Values scores(edges.size(), kRemoved);
  for_each_kept([&](int64_t e, int64_t i, int64_t j) {
    double dot = 0;
    for (int64_t c = 0; c < d; ++c) dot += in.q[i * d + c] * key(e, j, c);
    scores[e] = in.scale * dot + element_or(in.bias, e, 0);
  });
  AttentionResults out{.output = Values(grad_output.size()),
                       .weights = softmax(edges, scores),
                       .q = Values(in.q.size()),
                       .k = Values(in.k.size()),
                       .v = Values(in.v.size()),
                       .bias = {},
                       .edge_keys = Values(in.edge_keys.size()),
                       .edge_values = Values(in.edge_values.size())};

  Values by_weight(edges.size());
  for_each_kept([&](int64_t e, int64_t i, int64_t j) {
    const double kept = element_or(in.kept, e, 1);
    by_weight[e] = element_or(grad_weights, e, 0);
    for (int64_t c = 0; c < dv; ++c) {
      const double value = in.v[j * dv + c] + element_or(in.edge_values, e * dv + c, 0);
      const double term = out.weights[e] * kept * grad_output[i * dv + c];
      out.output[i * dv + c] += out.weights[e] * kept * value;
      by_weight[e] += kept * grad_output[i * dv + c] * value;
      out.v[j * dv + c] += term;
      if (!in.edge_values.empty()) out.edge_values[e * dv + c] = term;
    }
  });
  out.bias = softmax_backward(edges, by_weight, out.weights);
  for_each_kept([&](int64_t e, int64_t i, int64_t j) {
    for (int64_t c = 0; c < d; ++c) {
      const double term = in.scale * out.bias[e] * in.q[i * d + c];
      out.q[i * d + c] += in.scale * out.bias[e] * key(e, j, c);
      out.k[j * d + c] += term;
      if (!in.edge_keys.empty()) out.edge_keys[e * d + c] = term;
    }
  });
  return out;
}

}  // namespace skerry::reference
