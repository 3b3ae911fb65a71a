// Makes "not yet" certain in a test of asynchronous work.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <future>

#include "skerry/runtime/stream.h"

namespace skerry::testing {

/// Holds back a stream's later work until it is opened or destroyed. On a GPU, launch no kernel for
/// the first time while it is shut: loading one may wait for the whole device.
class Gate {
 public:
  explicit Gate(const Stream& stream) {
    stream.add_callback([opened = opener_.get_future()] {
      EXPECT_EQ(opened.wait_for(std::chrono::seconds(20)), std::future_status::ready)
          << "something waited for a stream that was held back";
    });
  }

  void open() { opener_.set_value(); }

 private:
  std::promise<void> opener_;
};

}  // namespace skerry::testing
