// Lets a long call be stopped between its steps, as Python needs for Ctrl-C.
#pragma once

#include <utility>

#include "skerry/base/function.h"

namespace skerry {

/// While it lives, `poll_interrupt` in this thread calls `check`, which throws to stop the work.
class Interruptible {
 public:
  explicit Interruptible(FunctionRef<void()> check)
      : check_(check), outer_(std::exchange(current(), this)) {}
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible() { current() = outer_; }

  friend void poll_interrupt();

 private:
  static const Interruptible*& current() {
    static thread_local const Interruptible* innermost = nullptr;
    return innermost;
  }

  FunctionRef<void()> check_;
  const Interruptible* outer_;
};

inline void poll_interrupt() {
  if (const Interruptible* scope = Interruptible::current()) scope->check_();
}

}  // namespace skerry
