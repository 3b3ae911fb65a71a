#include "ops/tuning/tuner.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>

#include "base/check.h"
#include "base/environment.h"
#include "base/fork.h"
#include "ops/tuning/cache.h"
#include "ops/tuning/contest.h"
#include "skerry/conv/autotune.h"
#include "skerry/runtime/operation.h"
#include "skerry/runtime/parallel.h"
#include "skerry/runtime/simd.h"

namespace skerry {
namespace {

constexpr int kUnset = -1;

/// Below this many multiplications a call is too short to time, or to gain much.
constexpr double kLeastWork = 1 << 22;

std::atomic<int> switched_on{kUnset};
std::atomic<int> forced{kUnset};
thread_local tuning::Choice last;

struct Key {
  Key(const Device& on, const tuning::Problem& problem)
      : device(&on),
        target(on == cpu() ? get_simd_target() : ""),
        threads(on == cpu() ? get_num_threads() : 0),
        form(problem.form),
        dtype(problem.dtype),
        depth(problem.depth),
        columns(problem.columns),
        offsets(problem.offsets),
        pairs(std::bit_floor(static_cast<uint64_t>(problem.pairs))) {}

  /// Part of the cache's format.
  std::string text() const {
    const std::string unit = threads > 0 ? fmt::format(" {} x{}", target, threads) : "";
    return fmt::format("{}{} | {} | {} | {}x{}x{} | {} pairs", device->description().name, unit,
                       form, name_of(dtype), offsets, depth, columns, pairs);
  }

  auto operator<=>(const Key&) const = default;

  const Device* device;
  std::string_view target;
  int threads;
  std::string_view form;
  DType dtype;
  int64_t depth;
  int64_t columns;
  int64_t offsets;
  uint64_t pairs;
};

/// The tuning of one key.
class Entry {
 public:
  explicit Entry(int candidates) : contest_(candidates) {}

  void run(const Context& context, const Key& key, double work,
           std::span<const std::string_view> candidates, FunctionRef<void(int)> queue) {
    // One call tunes at a time and the others go past it, so nobody ever waits here.
    std::unique_lock lock(mutex_, std::defer_lock);
    std::optional<int> candidate;
    // A graph keeps the leader of the moment, since its work cannot be timed.
    if (!is_final_ && !context.stream().is_capturing() && lock.try_lock()) {
      catch_up(key, candidates);
      if (!is_final_ && !trial_) candidate = contest_.next_trial(work);
    }
    last = {candidate.value_or(leader_), static_cast<int>(candidates.size()), is_final_};
    if (!candidate) {
      if (lock) lock.unlock();
      return queue(last.candidate);
    }
    const Event start = context.stream().record(/*timing=*/true);
    queue(*candidate);
    trial_ = {*candidate, work, start, context.stream().record(/*timing=*/true)};
  }

 private:
  struct Trial {
    int candidate;
    double work;
    Event start;
    Event stop;
  };

  void catch_up(const Key& key, std::span<const std::string_view> candidates) {
    if (!std::exchange(has_read_cache_, true)) {
      const auto stored =
          std::ranges::find(candidates, tuning::load_choice(key.text()).value_or(""));
      if (stored != candidates.end()) {
        leader_ = static_cast<int>(stored - candidates.begin());
        is_final_ = true;
      }
    }
    if (!trial_ || !trial_->stop.is_done()) return;
    contest_.record(trial_->candidate, trial_->work, trial_->stop.seconds_since(trial_->start));
    trial_.reset();
    leader_ = contest_.leader();
    is_final_ = contest_.is_over();
    if (is_final_) tuning::store_choice(key.text(), candidates[leader_]);
  }

  std::atomic<int> leader_{0};
  std::atomic<bool> is_final_{false};
  std::mutex mutex_;
  bool has_read_cache_ = false;
  tuning::Contest contest_;
  std::optional<Trial> trial_;
};

struct Entries {
  ForkSafeMutex mutex;
  std::map<Key, std::shared_ptr<Entry>> by_key;
};

std::shared_ptr<Entry> entry_for(const Key& key, int candidates) {
  auto& entries = immortal<Entries>();
  const std::lock_guard lock(entries.mutex);
  auto& entry = entries.by_key[key];
  if (entry == nullptr) entry = std::make_shared<Entry>(candidates);
  return entry;
}

}  // namespace

bool get_autotune() {
  static const bool by_default = environment("SKERRY_AUTOTUNE") != "0";
  const int on = switched_on.load(std::memory_order_relaxed);
  return on == kUnset ? by_default : on != 0;
}

void set_autotune(bool on) { switched_on = on ? 1 : 0; }

namespace tuning {

void run(const Context& context, const Problem& problem,
         std::span<const std::string_view> candidates, FunctionRef<void(int)> queue) {
  const int count = static_cast<int>(candidates.size());
  const auto pairs = static_cast<double>(problem.pairs);
  const int force = forced.load(std::memory_order_relaxed);
  // Diagnostics distort times, and the race check would take a look at an event for a wait.
  if (force != kUnset || count == 1 || !get_autotune() || detail::diagnosing() ||
      pairs * problem.depth * problem.columns < kLeastWork) {
    last = {std::max(force, 0) % count, count, true};
    return queue(last.candidate);
  }
  const Key key(context.device(), problem);
  entry_for(key, count)->run(context, key, pairs, candidates, queue);
}

void force_candidate(std::optional<int> candidate) { forced = candidate.value_or(kUnset); }

Choice last_choice() { return last; }

void forget_choices() {
  decltype(Entries::by_key) forgotten;  // Destroyed after the lock is released: events take locks.
  auto& entries = immortal<Entries>();
  const std::lock_guard lock(entries.mutex);
  forgotten.swap(entries.by_key);
}

}  // namespace tuning
}  // namespace skerry
