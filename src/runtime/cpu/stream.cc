#include "runtime/cpu/stream.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "runtime/cpu/queue.h"
#include "skerry/runtime/parallel.h"

namespace skerry::detail {
namespace {

using Time = std::chrono::steady_clock::time_point;

/// One core cannot saturate the memory bus, so longer copies and fills are shared out.
constexpr int64_t kBytesPerPiece = int64_t{1} << 20;

class CpuEvent final : public EventImpl {
 public:
  using EventImpl::EventImpl;

  bool is_done() override { return queue == nullptr || queue->has_reached(ticket); }

  void synchronize() override {
    if (queue != nullptr) queue->wait_for(ticket);
  }

  double seconds_since(EventImpl& start) override {
    return std::chrono::duration<double>(time - static_cast<CpuEvent&>(start).time).count();
  }

  std::shared_ptr<Queue> queue;  // Null for the inline stream.
  Queue::Ticket ticket = 0;
  Time time;
};

class CpuStream : public StreamImpl {
 public:
  using StreamImpl::StreamImpl;

  std::shared_ptr<EventImpl> record(bool timing) override {
    auto event = std::make_shared<CpuEvent>(*id.device, timing);
    if (timing) enqueue([event] { event->time = std::chrono::steady_clock::now(); });
    place(*event);
    return event;
  }

  void wait(std::shared_ptr<EventImpl> event) override {
    enqueue([event = std::move(event)] { event->synchronize(); });
  }

  void copy(BufferView<const std::byte> source, BufferView<std::byte> destination) override {
    enqueue_pieces(source.size(), kBytesPerPiece, [=](int64_t begin, int64_t end) {
      std::memcpy(destination.data() + begin, source.data() + begin, end - begin);
    });
  }

  void fill8(void* destination, int64_t bytes, uint8_t value) override {
    enqueue_pieces(bytes, kBytesPerPiece, [=](int64_t begin, int64_t end) {
      std::memset(static_cast<char*>(destination) + begin, value, end - begin);
    });
  }

  void fill32(uint32_t* destination, int64_t words, uint32_t value) override {
    enqueue_pieces(words, kBytesPerPiece / 4, [=](int64_t begin, int64_t end) {
      std::fill(destination + begin, destination + end, value);
    });
  }

 private:
  /// Points `event` at the end of the work queued so far.
  virtual void place(CpuEvent& event) = 0;

  template <class Body>
  void enqueue_pieces(int64_t n, int64_t grain, Body body) {
    enqueue([=] { parallel_for(n, grain, body); });
  }
};

class InlineStream final : public CpuStream {
 public:
  explicit InlineStream(Device& device) : CpuStream(device, "cpu default stream") {}

  bool is_inline() const override { return true; }
  void enqueue(Task task) override { task(); }
  void keep_alive(std::shared_ptr<const void> /*owner*/) override {}
  bool is_done() override { return true; }
  void synchronize() override {}

 private:
  void place(CpuEvent& /*event*/) override {}
};

class ThreadedStream final : public CpuStream {
 public:
  using CpuStream::CpuStream;
  ~ThreadedStream() override { queue_->close(); }

  void enqueue(Task task) override { queue_->push(std::move(task)); }

  void keep_alive(std::shared_ptr<const void> owner) override {
    if (!is_done()) enqueue([owner = std::move(owner)] {});
  }

  bool is_done() override { return queue_->has_reached(queue_->tail()); }
  void synchronize() override { queue_->wait_for(queue_->tail()); }

 private:
  void place(CpuEvent& event) override {
    event.queue = queue_;
    event.ticket = queue_->tail();
  }

  const std::shared_ptr<Queue> queue_ = std::make_shared<Queue>(id);
};

}  // namespace

std::unique_ptr<StreamImpl> make_inline_stream(Device& device) {
  return std::make_unique<InlineStream>(device);
}

std::shared_ptr<StreamImpl> make_threaded_stream(Device& device, std::string name) {
  return std::make_shared<ThreadedStream>(device, std::move(name));
}

}  // namespace skerry::detail
