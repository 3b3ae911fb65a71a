// The queue and the thread behind an asynchronous CPU stream.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>

#include "runtime/backend.h"
#include "skerry/base/function.h"

namespace skerry::detail {

/// Shared by its stream, its events and its thread, so that none has to wait for another to go.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  /// The number of tasks that had been pushed at some moment.
  using Ticket = uint64_t;

  explicit Queue(StreamId stream);
  ~Queue();

  /// Starts the thread if there is none.
  void push(Task task);

  Ticket tail();
  bool has_reached(Ticket ticket);

  /// Returns once the tasks before `ticket` have run and been destroyed.
  void wait_for(Ticket ticket);

  /// Lets the thread end whenever it runs out of tasks.
  void close();

  /// Waits for what has been pushed so far on every queue.
  static void wait_for_all();

 private:
  struct Registry;

  void serve();
  void restart_after_fork();

  const StreamId stream_;
  std::deque<Task> tasks_;
  Ticket pushed_ = 0;
  Ticket finished_ = 0;
  bool has_thread_ = false;
  bool closed_ = false;
  bool lost_work_ = false;
  std::condition_variable task_pushed_;
  std::condition_variable task_finished_;
};

}  // namespace skerry::detail
