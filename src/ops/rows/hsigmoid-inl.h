// Kernels of the hierarchical softmax. Included as sums-inl.h is, after it and after the
// platform's `softplus` and `sigmoid`.
//
// With s = z for branch 0 and -z for branch 1, a branch costs softplus(s). No term is negative and
// none cancels, so probabilities near 0 and near 1 keep their digits.

namespace skerry::gather::SKERRY_LANES_NAMESPACE {

using rows::AddBranchCosts, rows::BranchCosts, rows::FollowPaths;

template <class Sum>
SKERRY_LANES_INLINE Sum biased(const rows::Logits& logits, int64_t node, Sum product) {
  return logits.bias.data != nullptr ? product + logits.bias.get<Sum>(node) : product;
}

template <class T>
SKERRY_LANES_INLINE void process(const FollowPaths& job, int64_t sample, Lanes<T> lanes) {
  using Sum = typename Lanes<T>::Sum;
  const int64_t begin = job.starts[sample];
  const int64_t end = job.starts[sample + 1];
  const Sum* signs = job.signs.as<Sum>();
  Sum* scratch = job.scratch.as<Sum>();
  const Terms path{job.logits.weight, job.logits.width, job.entries, job.nodes};

  if (end < job.entries) lanes.prefetch(job.logits.x[sample + 1], path.width);
  const auto open = [&](int64_t k) SKERRY_LANES_LAMBDA {
    if (job.logits.bias.data != nullptr && k + kLookahead < job.entries) {
      lanes.prefetch_line((job.logits.bias + job.nodes[k + kLookahead]).data);
    }
    return RowPair<T, T>{job.logits.x.row<T>(sample), path.source.row<T>(job.nodes[k]),
                         later_row<T>(path, k)};
  };
  dot_each(lanes, begin, end, path.width, open, [&](int64_t k, Sum product) SKERRY_LANES_LAMBDA {
    scratch[k] = signs[k] * biased(job.logits, job.nodes[k], product);
  });
  lanes.sync();

  if (!job.is_backward) {
    auto costs = lanes.all(0);
    for (int64_t k = begin; k < end; k += lanes.step()) {
      costs = costs + lanes.keep(softplus(lanes.load(scratch + k, end - k)), end - k);
    }
    const Sum loss = lanes.sum(costs);
    if (lanes.leads()) job.loss.set(sample, loss);
    return;
  }

  const auto grad_loss = lanes.all(job.loss.get<Sum>(sample));
  for (int64_t k = begin; k < end; k += lanes.step()) {
    const auto slope = sigmoid(lanes.load(scratch + k, end - k)) * lanes.load(signs + k, end - k);
    lanes.store(grad_loss * slope, scratch + k, end - k);
  }
  lanes.sync();
  for_each_strip(lanes, path.width, [&](auto& strip) SKERRY_LANES_LAMBDA {
    for (int64_t k = begin; k < end; ++k) strip.add(path.source.row<T>(job.nodes[k]), scratch[k]);
    strip.store(job.grad_x.row<T>(sample));
  });
}

template <class T>
SKERRY_LANES_INLINE void process(const BranchCosts& job, int64_t item, Lanes<T> lanes) {
  using Sum = typename Lanes<T>::Sum;
  // Neighbouring items share their nodes, whose rows so stay in the cache.
  const int64_t sample = item % job.samples;
  const int64_t begin = item / job.samples * BranchCosts::kRun;
  const int64_t end = begin + BranchCosts::kRun < job.nodes ? begin + BranchCosts::kRun : job.nodes;
  Sum* costs = job.costs.row<Sum>(sample);
  const auto open = [&](int64_t node) SKERRY_LANES_LAMBDA {
    const T* row = job.logits.weight.row<T>(node);
    return RowPair<T, T>{job.logits.x.row<T>(sample), row, row};
  };
  const auto put = [&](int64_t node, Sum product) SKERRY_LANES_LAMBDA {
    costs[node] = biased(job.logits, node, product);
    costs[job.nodes + node] = -costs[node];
  };
  dot_each(lanes, begin, end, job.logits.width, open, put);
  lanes.sync();
  for (int bit = 0; bit < 2; ++bit, costs += job.nodes) {
    for (int64_t node = begin; node < end; node += lanes.step()) {
      lanes.store(softplus(lanes.load(costs + node, end - node)), costs + node, end - node);
    }
  }
}

template <class T>
SKERRY_LANES_INLINE void process(const AddBranchCosts& job, int64_t item, Lanes<T> /*lanes*/) {
  using Sum = typename Lanes<T>::Sum;
  const int64_t sample = item / job.classes;
  const int64_t leaf = item % job.classes;
  const Sum* costs = job.costs.row<Sum>(sample);
  Sum log_prob = 0;
  for (int32_t branch = job.branches[leaf]; branch >= 0;
       branch = job.branches[job.classes + (branch >> 1)]) {
    log_prob -= costs[(branch & 1) * (job.classes - 1) + (branch >> 1)];
  }
  job.out[sample].set(leaf, log_prob);
}

}  // namespace skerry::gather::SKERRY_LANES_NAMESPACE
