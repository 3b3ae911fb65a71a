// The race check, by vector clocks over streams.
//
// All host threads count as one, since they may be ordered by means that we cannot see. Whatever
// the host has waited for therefore comes before everything later, and is simply forgotten: only
// accesses that may still be running are kept, and those of the inline stream never are.
#include <algorithm>
#include <map>
#include <utility>

#include "base/check.h"
#include "base/fork.h"
#include "runtime/diagnostics/hooks.h"
#include "skerry/runtime/diagnostics.h"

namespace skerry {

/// For each stream, by number, the serial of its last operation that comes before some point.
struct detail::Clock {
  bool covers(uint64_t stream, uint64_t serial) const {
    const auto entry = serials.find(stream);
    return entry != serials.end() && entry->second >= serial;
  }

  void merge(const Clock& other) {
    for (const auto& [stream, serial] : other.serials) {
      serials[stream] = std::max(serials[stream], serial);
    }
  }

  std::map<uint64_t, uint64_t> serials;
};

namespace {

using detail::Clock;

/// One access of an operation.
struct Touch {
  Touch(const Stream& on, uint64_t number, std::string_view name, const Access& access)
      : begin(reinterpret_cast<uintptr_t>(access.data)),
        end(begin + access.bytes),
        stream(on.impl().id.number),
        serial(number),
        keeps_alive(access.keeps_alive),
        side{std::string(name), on.name(), access.writes} {}

  uintptr_t begin;
  uintptr_t end;
  uint64_t stream;
  uint64_t serial;
  bool keeps_alive;
  Race::Side side;
};

struct StreamState {
  const Device* device = nullptr;
  Clock clock;
};

class RaceCheck {
 public:
  void reset() {
    running_.clear();
    streams_.clear();
  }

  void access(const Stream& stream, std::string_view name, std::span<const Access> accesses) {
    const uint64_t serial = ++last_serial_;
    if (!stream.is_inline()) clock(stream).serials[stream.impl().id.number] = serial;
    for (const Access& access : accesses) {
      if (access.bytes == 0) continue;
      Touch touch(stream, serial, name, access);
      find_races(stream, touch, /*is_free=*/false);
      if (!stream.is_inline()) remember(std::move(touch));
    }
  }

  void free(const Stream& stream, const void* data, int64_t bytes) {
    find_races(stream, Touch(stream, 0, "free", {data, bytes, true}), /*is_free=*/true);
  }

  void forget(const void* data, int64_t bytes) {
    const auto begin = reinterpret_cast<uintptr_t>(data);
    std::erase_if(running_,
                  [&](const Touch& old) { return old.begin >= begin && old.end <= begin + bytes; });
  }

  Clock& clock(const Stream& stream) {
    StreamState& state = streams_[stream.impl().id.number];
    state.device = &stream.device();
    return state.clock;
  }

  Clock clock(const Device& device) const {
    Clock all;
    for (const auto& entry : streams_) {
      if (entry.second.device == &device) all.merge(entry.second.clock);
    }
    return all;
  }

  void retire(const Clock& done) {
    std::erase_if(running_, [&](const Touch& old) { return done.covers(old.stream, old.serial); });
    for (auto& entry : streams_) {
      std::erase_if(entry.second.clock.serials,
                    [&](const auto& seen) { return done.covers(seen.first, seen.second); });
    }
    std::erase_if(streams_, [](const auto& entry) { return entry.second.clock.serials.empty(); });
  }

  void allow_frees(const Clock& done) {
    for (Touch& old : running_) old.keeps_alive |= done.covers(old.stream, old.serial);
  }

  std::vector<Race> take_races() { return std::exchange(races_, {}); }

  ForkSafeMutex mutex;

 private:
  void find_races(const Stream& stream, const Touch& touch, bool is_free) {
    const Clock& seen = clock(stream);
    for (const Touch& old : running_) {
      const bool conflict = old.begin < touch.end && touch.begin < old.end &&
                            (old.side.writes || touch.side.writes) && !(is_free && old.keeps_alive);
      if (conflict && !seen.covers(old.stream, old.serial)) report(old, touch);
    }
  }

  /// A repeat of an access stands for the earlier one, so that a loop's record does not grow.
  void remember(Touch touch) {
    std::erase_if(running_, [&](const Touch& old) {
      return old.stream == touch.stream && old.begin >= touch.begin && old.end <= touch.end &&
             (touch.side.writes || !old.side.writes) && (old.keeps_alive || !touch.keeps_alive);
    });
    running_.push_back(std::move(touch));
  }

  void report(const Touch& earlier, const Touch& later) {
    const auto same = [](const Race::Side& a, const Race::Side& b) {
      return a.operation == b.operation && a.stream == b.stream;
    };
    for (const Race& known : races_) {
      if (same(known.earlier, earlier.side) && same(known.later, later.side)) return;
    }
    const uintptr_t begin = std::max(earlier.begin, later.begin);
    Race race{earlier.side, later.side, reinterpret_cast<const void*>(begin),
              static_cast<int64_t>(std::min(earlier.end, later.end) - begin), ""};
    race.message = fmt::format(
        "'{}' on stream '{}' {} {} bytes at {} that '{}' on stream '{}' {}, and does not wait for "
        "it",
        race.later.operation, race.later.stream, race.later.writes ? "writes" : "reads", race.bytes,
        race.data, race.earlier.operation, race.earlier.stream,
        race.earlier.writes ? "writes" : "reads");
    warn("race: {}", race.message);
    races_.push_back(std::move(race));
  }

  std::vector<Touch> running_;
  std::map<uint64_t, StreamState> streams_;
  std::vector<Race> races_;
  uint64_t last_serial_ = 0;
};

/// Calls `use(check)` under its lock, if the check is on.
template <class Use>
void with_check(Use use) {
  if (!detail::is_on(detail::Diagnostic::kRaces)) return;
  auto& check = immortal<RaceCheck>();
  const std::lock_guard lock(check.mutex);
  use(check);
}

template <class Source>
std::shared_ptr<const Clock> snapshot(const Source& source) {
  std::shared_ptr<const Clock> result;
  with_check([&](RaceCheck& check) { result = std::make_shared<Clock>(check.clock(source)); });
  return result;
}

/// Inline work inside a queued task belongs to that task's stream, not to the host.
bool is_part_of_task(const Stream& stream) {
  return stream.is_inline() && detail::in_queued_task();
}

}  // namespace

namespace detail {

void check_accesses(const Stream& stream, std::string_view name, std::span<const Access> accesses) {
  if (is_part_of_task(stream)) return;
  with_check([&](RaceCheck& check) { check.access(stream, name, accesses); });
}

void check_free(const Stream& stream, const void* data, int64_t bytes) {
  with_check([&](RaceCheck& check) {
    if (!is_part_of_task(stream)) check.free(stream, data, bytes);
    check.forget(data, bytes);
  });
}

void forget_accesses(const void* data, int64_t bytes) {
  with_check([&](RaceCheck& check) { check.forget(data, bytes); });
}

std::shared_ptr<const Clock> clock_of(const Stream& stream) { return snapshot(stream); }

std::shared_ptr<const Clock> clock_of(const Device& device) { return snapshot(device); }

void stream_has_seen(const Stream& stream, const std::shared_ptr<const Clock>& clock) {
  if (clock != nullptr) with_check([&](RaceCheck& check) { check.clock(stream).merge(*clock); });
}

void host_has_seen(const std::shared_ptr<const Clock>& clock) {
  if (clock != nullptr) with_check([&](RaceCheck& check) { check.retire(*clock); });
}

void frees_have_seen(const std::shared_ptr<const Clock>& clock) {
  if (clock != nullptr) with_check([&](RaceCheck& check) { check.allow_frees(*clock); });
}

}  // namespace detail

void set_race_check(bool on) {
  auto& check = immortal<RaceCheck>();
  const std::lock_guard lock(check.mutex);
  if (!detail::is_on(detail::Diagnostic::kRaces)) check.reset();
  detail::switch_diagnostic(detail::Diagnostic::kRaces, on);
}

std::vector<Race> take_races() {
  auto& check = immortal<RaceCheck>();
  const std::lock_guard lock(check.mutex);
  return check.take_races();
}

}  // namespace skerry
