#include "queue.h"

#include <thread>
#include <utility>

namespace skerry::emulator {
namespace {

constexpr int kPollsWithoutProgress = 3;

thread_local bool running_host_callback = false;

}  // namespace

Stream& Queue::create_stream(int device, Stream::Kind kind) {
  Stream& stream = streams_[next_stream_];
  stream.id = next_stream_++;
  stream.device = device;
  stream.kind = kind;
  return stream;
}

Stream* Queue::find_stream(StreamId id) {
  const auto entry = streams_.find(id);
  return entry == streams_.end() || entry->second.destroyed ? nullptr : &entry->second;
}

void Queue::destroy_stream(Stream& stream) {
  stream.destroyed = true;
  if (stream.pending.empty()) streams_.erase(StreamId{stream.id});
}

void Queue::end_capture(const Capture& capture) {
  for (auto& [id, stream] : streams_) {
    if (stream.capture.get() == &capture) stream.capture = nullptr;
  }
}

Moment Queue::enqueue(Stream& stream, OperationKind kind, std::function<void(const Moment&)> run) {
  if (stream.capture != nullptr) {
    if (kind != OperationKind::kDeviceWork) die("a graph's own allocations are not emulated");
    stream.capture->graph->nodes.push_back(std::move(run));
    return {};
  }
  const Position position{stream.id, next_ticket_++};
  stream.tail = work_before(stream);
  std::erase_if(stream.tail.latest,
                [this](const auto& entry) { return !is_pending({entry.first, entry.second}); });
  stream.tail.latest[stream.id] = position.ticket;
  stream.pending.push_back({kind, std::move(run), {position, stream.tail}});
  return stream.pending.back().moment;
}

Clock Queue::work_before(const Stream& stream) const {
  Clock work = stream.tail;
  if (stream.kind == Stream::Kind::kNonBlocking) return work;
  for (const auto& [id, other] : streams_) {
    if (other.device == stream.device && other.kind != Stream::Kind::kNonBlocking &&
        other.kind != stream.kind) {
      work.join(other.tail);
    }
  }
  return work;
}

Clock Queue::work_of(const Stream& stream) const {
  return stream.kind == Stream::Kind::kLegacy ? work_before(stream) : stream.tail;
}

Clock Queue::work_on_device(int device) const {
  Clock work;
  for (const auto& [id, stream] : streams_) {
    if (stream.device == device) work.join(stream.tail);
  }
  return work;
}

bool Queue::is_pending(Position position) const {
  const auto entry = streams_.find(position.stream);
  return entry != streams_.end() && !entry->second.pending.empty() &&
         entry->second.pending.front().moment.position.ticket <= position.ticket;
}

bool Queue::has_run(const Clock& work) const {
  return std::ranges::none_of(
      work.latest, [this](const auto& entry) { return is_pending({entry.first, entry.second}); });
}

// A random one of the streams whose first operation is part of `work` and waits for nothing.
Stream* Queue::pick_runnable(const Clock& work) {
  Stream* choice = nullptr;
  uint64_t candidates = 0;
  for (const auto& [id, ticket] : work.latest) {
    if (!is_pending({id, ticket})) continue;
    Stream& stream = streams_.at(id);
    const Operation& first = stream.pending.front();
    const bool waits = std::ranges::any_of(first.moment.past.latest, [&](const auto& entry) {
      return entry.first != stream.id && is_pending({entry.first, entry.second});
    });
    if (!first.started && !waits && Random::instance().below(++candidates) == 0) choice = &stream;
  }
  return choice;
}

void Queue::wait_for(const Clock& work) {
  while (!has_run(work)) {
    Stream* stream = pick_runnable(work);
    if (stream == nullptr) {  // Another thread is inside a callback.
      memory_.close_all();
      retired_.wait(mutex_);
    } else if (stream->pending.front().kind == OperationKind::kHostCallback) {
      memory_.close_all();
      stream->pending.front().started = true;
      run_callback(*stream);
    } else {
      run_on_device(*stream);
    }
  }
  memory_.close_all();
}

bool Queue::poll(const Clock& work) {
  Stream* stream = pick_runnable(work);
  if (stream == nullptr) return has_run(work);
  if (++stream->pending.front().polls <= kPollsWithoutProgress) return false;
  for (; stream != nullptr; stream = pick_runnable(work)) {
    if (stream->pending.front().kind != OperationKind::kHostCallback) {
      run_on_device(*stream);
      continue;
    }
    // The callback may be waiting for something that the polling thread does next.
    stream->pending.front().started = true;
    std::thread([this, stream] {
      const std::lock_guard lock(mutex_);
      run_callback(*stream);
    }).detach();
  }
  memory_.close_all();
  return has_run(work);
}

void Queue::run_on_device(Stream& stream) {
  const Operation& operation = stream.pending.front();
  const bool dropped = fault_ != cudaSuccess && operation.kind == OperationKind::kDeviceWork;
  if (operation.run && !dropped) operation.run(operation.moment);
  retire(stream);
}

void Queue::run_callback(Stream& stream) {
  const Operation& operation = stream.pending.front();
  mutex_.unlock();
  as_host_callback([&] { operation.run(operation.moment); });
  mutex_.lock();
  retire(stream);
}

void Queue::retire(Stream& stream) {
  stream.pending.pop_front();
  if (stream.destroyed) destroy_stream(stream);
  retired_.notify_all();
}

void Queue::as_host_callback(const std::function<void()>& body) {
  running_host_callback = true;
  body();
  running_host_callback = false;
}

bool Queue::in_host_callback() { return running_host_callback; }

}  // namespace skerry::emulator
