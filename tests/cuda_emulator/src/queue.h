#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>

#include "emulator/runtime_types.h"
#include "graph.h"
#include "memory.h"
#include "order.h"

namespace skerry::emulator {

enum class OperationKind {
  kDeviceWork,    // Dropped after a fault.
  kBookkeeping,   // Always runs.
  kHostCallback,  // Always runs, without the lock and with device memory closed.
};

struct Operation {
  OperationKind kind;
  std::function<void(const Moment&)> run;
  Moment moment;
  int polls = 0;
  bool started = false;
};

struct Stream {
  enum class Kind { kLegacy, kBlocking, kNonBlocking };

  StreamId id = 0;
  int device = 0;
  Kind kind = Kind::kBlocking;
  bool destroyed = false;
  std::deque<Operation> pending;
  Clock tail;  // What its next operation follows.
  std::shared_ptr<Capture> capture;
};

// All streams' work. Nothing runs until the host waits for it, and then only what that wait needs.
// Every method is called with `mutex` held; waiting may release it for a while.
class Queue {
 public:
  Queue(std::mutex& mutex, DeviceMemory& memory) : mutex_(mutex), memory_(memory) {}

  Stream& create_stream(int device, Stream::Kind kind);
  Stream* find_stream(StreamId id);  // Null once destroyed.
  void destroy_stream(Stream& stream);

  void end_capture(const Capture& capture);

  // In a capture, work on the device goes to the graph, and has no moment.
  Moment enqueue(Stream& stream, OperationKind kind, std::function<void(const Moment&)> run);
  Ticket next_ticket() const { return next_ticket_; }

  // What synchronising the stream, or the device, waits for.
  Clock work_of(const Stream& stream) const;
  Clock work_on_device(int device) const;

  bool has_run(const Clock& work) const;
  void wait_for(const Clock& work);
  // has_run(), except that repeated calls make progress. Never waits for a callback.
  bool poll(const Clock& work);

  cudaError_t fault() const { return fault_; }
  void set_fault(cudaError_t fault) { fault_ = fault; }

  static bool in_host_callback();
  static void as_host_callback(const std::function<void()>& body);

 private:
  // What an operation queued now would follow, with the legacy stream's implicit waits.
  Clock work_before(const Stream& stream) const;
  bool is_pending(Position position) const;
  Stream* pick_runnable(const Clock& work);
  void run_on_device(Stream& stream);
  void run_callback(Stream& stream);
  void retire(Stream& stream);

  std::mutex& mutex_;
  DeviceMemory& memory_;
  std::condition_variable_any retired_;
  std::map<StreamId, Stream> streams_;
  StreamId next_stream_ = 1;
  Ticket next_ticket_ = 1;
  std::atomic<cudaError_t> fault_ = cudaSuccess;  // Callbacks read it without the lock.
};

}  // namespace skerry::emulator
