// The search for the likeliest classes. Included as hsigmoid-inl.h is, after it.
//
// A class is never likelier than a node above it. So a depth-first search, likelier branch first,
// may drop each node that is less likely than the k-th best class so far. It needs room for k
// classes and one path, where a best-first search may need it for the whole tree.

namespace skerry::gather::SKERRY_LANES_NAMESPACE {

using rows::Candidate, rows::SearchTree;

template <class T>
SKERRY_LANES_INLINE auto logit(const rows::Logits& logits, int64_t sample, int64_t node,
                               Lanes<T> lanes) {
  auto sums = lanes.all(0);
  for (int64_t i = 0; i < logits.width; i += lanes.step()) {
    sums = lanes.mul_add(lanes.load(logits.x.row<T>(sample) + i, logits.width - i),
                         lanes.load(logits.weight.row<T>(node) + i, logits.width - i), sums);
  }
  return biased(logits, node, lanes.sum(sums));
}

SKERRY_LANES_INLINE bool is_worse(Candidate a, Candidate b) {
  return a.log_prob < b.log_prob || (a.log_prob == b.log_prob && a.id > b.id);
}

/// The heap has its worst at the top. This puts `entry` in the place of that one.
SKERRY_LANES_INLINE void replace_worst(Candidate* heap, int64_t size, Candidate entry) {
  int64_t place = 0;
  for (int64_t child = 1; child < size; child = 2 * place + 1) {
    if (child + 1 < size && is_worse(heap[child + 1], heap[child])) ++child;
    if (!is_worse(heap[child], entry)) break;
    heap[place] = heap[child];
    place = child;
  }
  heap[place] = entry;
}

SKERRY_LANES_INLINE void push(Candidate* heap, int64_t size, Candidate entry) {
  int64_t place = size;
  for (; place > 0 && is_worse(entry, heap[(place - 1) / 2]); place = (place - 1) / 2) {
    heap[place] = heap[(place - 1) / 2];
  }
  heap[place] = entry;
}

template <class T>
SKERRY_LANES_INLINE void process(const SearchTree& job, int64_t sample, Lanes<T> lanes) {
  using Sum = typename Lanes<T>::Sum;
  Candidate* best = job.scratch + sample * (job.k + job.depth);
  Candidate* waiting = best + job.k;
  int64_t found = 0;
  int64_t waits = 0;
  Candidate at{0, static_cast<int32_t>(job.classes)};
  while (true) {
    const bool is_full = found == job.k;
    const bool may_win = !is_full || at.log_prob >= best[0].log_prob;
    if (may_win && at.id >= job.classes) {
      const int64_t node = at.id - job.classes;
      const Sum z = logit(job.logits, sample, node, lanes);
      const int likelier = z > 0 ? 1 : 0;
      const Sum gap = z > 0 ? z : -z;
      at = {at.log_prob - ::log1p(::exp(-gap)), job.children[2 * node + likelier]};
      if (lanes.leads())
        waiting[waits] = {at.log_prob - gap, job.children[2 * node + 1 - likelier]};
      ++waits;
      continue;
    }
    lanes.sync();  // All have read the heap.
    if (lanes.leads() && !is_full) push(best, found, at);
    if (lanes.leads() && is_full && may_win && is_worse(best[0], at))
      replace_worst(best, found, at);
    if (!is_full) ++found;
    if (waits == 0) break;
    lanes.sync();
    at = waiting[--waits];
    lanes.sync();  // All have read the entry, which the next node overwrites.
  }
  if (!lanes.leads()) return;
  while (found-- > 0) {
    job.log_probs[sample].set(found, best[0].log_prob);
    job.top_classes[sample * job.k + found] = best[0].id;
    replace_worst(best, found, best[found]);
  }
}

}  // namespace skerry::gather::SKERRY_LANES_NAMESPACE
