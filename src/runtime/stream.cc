#include "skerry/runtime/stream.h"

#include <utility>

#include "base/check.h"
#include "runtime/backend.h"
#include "runtime/diagnostics/hooks.h"
#include "skerry/runtime/operation.h"

namespace skerry {

namespace detail {

StreamImpl::StreamImpl(Device& device, std::string label)
    : id{&device, new_lane()},
      name(label.empty() ? fmt::format("{} stream {}", device.name(), id.number)
                         : std::move(label)) {}

}  // namespace detail

Stream::Stream(std::shared_ptr<detail::StreamImpl> impl)
    : impl_(std::move(impl)), device_(impl_->id.device), is_inline_(impl_->is_inline()) {}

Stream::Stream(Device& device, const StreamOptions& options)
    : Stream(device.make_stream(options)) {}

Stream Stream::adopt(Device& device, void* native) { return Stream(device.adopt_stream(native)); }

const std::string& Stream::name() const { return impl_->name; }

void* Stream::native() const { return impl_->native(); }

bool Stream::is_capturing() const { return impl_->is_capturing(); }

bool Stream::operator==(const Stream& other) const { return impl_ == other.impl_; }

Event Stream::record(bool timing) const {
  auto clock = detail::clock_of(*this);
  Event event;
  event.impl_ = impl_->record(timing);
  event.impl_->clock = std::move(clock);
  return event;
}

void Stream::wait(const Event& event) const {
  if (event.impl_ == nullptr) return;
  if (is_inline_) return event.synchronize();
  impl_->wait(event.impl_);
  detail::stream_has_seen(*this, event.impl_->clock);
}

void Stream::wait(const Stream& other) const {
  if (other != *this && !other.is_inline_) wait(other.record());
}

void Stream::add_callback(Task callback) const {
  const Operation operation(*this, "callback", {});
  if (auto clock = detail::clock_of(*this)) {
    callback = [clock = std::move(clock), inner = std::move(callback)]() mutable {
      detail::frees_have_seen(clock);  // What the callback owns may go from now on.
      inner();
    };
  }
  impl_->enqueue(std::move(callback));
}

void Stream::keep_alive(std::shared_ptr<const void> owner) const {
  if (owner == nullptr) return;
  if (auto clock = detail::clock_of(*this)) {
    // The race check hears that the work is done before the owner goes.
    auto tell = [clock = std::move(clock), owner](const void*) { detail::frees_have_seen(clock); };
    owner = std::shared_ptr<const void>(owner.get(), std::move(tell));
  }
  impl_->keep_alive(std::move(owner));
}

bool Stream::is_done() const {
  const auto clock = detail::clock_of(*this);
  if (!impl_->is_done()) return false;
  detail::host_has_seen(clock);
  return true;
}

void Stream::synchronize() const {
  if (is_inline_) return;
  {
    const detail::HostWait wait("Stream.synchronize", *device_, name());
    const auto clock = detail::clock_of(*this);
    impl_->synchronize();
    detail::host_has_seen(clock);
  }
  detail::throw_deferred_error(impl_->id);
}

bool Event::is_done() const {
  if (impl_ == nullptr) return true;
  if (!impl_->is_done()) return false;
  detail::host_has_seen(impl_->clock);
  return true;
}

void Event::synchronize() const {
  if (impl_ == nullptr) return;
  const detail::HostWait wait("Event.synchronize", impl_->device, "");
  impl_->synchronize();
  detail::host_has_seen(impl_->clock);
}

double Event::seconds_since(const Event& start) const {
  constexpr std::string_view kOp = "Event.seconds_since";
  for (const Event* event : {&start, this}) {
    if (event->impl_ == nullptr || !event->impl_->timing) {
      fail(kOp, "the {} event was not recorded with timing", event == this ? "end" : "start");
    }
  }
  if (impl_->device != start.impl_->device) {
    fail(kOp, "the events must be of one device, got {} and {}", start.impl_->device.name(),
         impl_->device.name());
  }
  start.synchronize();
  synchronize();
  return impl_->seconds_since(*start.impl_);
}

}  // namespace skerry
