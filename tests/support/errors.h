#pragma once

#include <gmock/gmock.h>

#include "skerry/base/error.h"

/// Expects an exception of type `Type` whose message has `text` in it.
#define EXPECT_ERROR(Type, text, ...)                  \
  EXPECT_THAT([&] { static_cast<void>(__VA_ARGS__); }, \
              ::testing::ThrowsMessage<Type>(::testing::HasSubstr(text)))
