// Two callable wrappers that C++20 lacks.
#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

namespace skerry {

template <class Signature>
class FunctionRef;

/// A view of a callable, which must outlive it.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <std::invocable<Args...> Callable>
  FunctionRef(const Callable& callable)
      : callable_(&callable), call_([](const void* target, Args... args) -> Result {
          return (*static_cast<const Callable*>(target))(std::forward<Args>(args)...);
        }) {}

  Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

/// Owns a callable without arguments. The callable may be move-only, so it can own buffers.
class Task {
 public:
  template <class Callable>
    requires(!std::is_same_v<Callable, Task> && std::invocable<Callable&>)
  Task(Callable callable) : body_(std::make_unique<Holder<Callable>>(std::move(callable))) {}

  void operator()() { body_->run(); }

 private:
  struct Body {
    virtual ~Body() = default;
    virtual void run() = 0;
  };

  template <class Callable>
  struct Holder final : Body {
    explicit Holder(Callable held) : callable(std::move(held)) {}
    void run() override { callable(); }
    Callable callable;
  };

  std::unique_ptr<Body> body_;
};

}  // namespace skerry
