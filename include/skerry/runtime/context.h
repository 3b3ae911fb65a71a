// The first argument of every op.
#pragma once

#include <memory>

#include "skerry/base/api.h"
#include "skerry/runtime/allocator.h"
#include "skerry/runtime/device.h"
#include "skerry/runtime/stream.h"

namespace skerry {

/// Where an op runs, and where its results and scratch memory come from.
class SKERRY_API Context {
 public:
  /// The CPU, inline.
  Context();

  /// The device's default stream and pool.
  Context(Device& device);

  /// A null `allocator` stands for the device's pool. Results keep the allocator alive.
  Context(const Stream& stream, std::shared_ptr<Allocator> allocator = nullptr)
      : stream_(stream), allocator_(std::move(allocator)) {}

  Device& device() const { return stream_.device(); }
  const Stream& stream() const { return stream_; }
  Allocator& allocator() const { return allocator_ ? *allocator_ : device().pool(); }

  /// The same allocator on another stream of the device.
  Context on(const Stream& stream) const { return {stream, allocator_}; }

 private:
  Stream stream_;
  std::shared_ptr<Allocator> allocator_;
};

}  // namespace skerry
