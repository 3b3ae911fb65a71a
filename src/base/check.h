// Throwing errors in the house form, "op: what was wrong".
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdio>
#include <string_view>
#include <utility>

#include "skerry/base/error.h"

namespace skerry {

/// Apart from `fail`, which has hundreds of instances.
template <class ErrorType>
[[noreturn, gnu::cold, gnu::noinline]] void fail_formatted(std::string_view op,
                                                           fmt::string_view format,
                                                           fmt::format_args args) {
  throw ErrorType(fmt::format("{}: {}", op, fmt::vformat(format, args)));
}

template <class ErrorType = ValueError, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view op,
                                                 fmt::format_string<Args...> format,
                                                 Args&&... args) {
  fail_formatted<ErrorType>(op, format, fmt::make_format_args(args...));
}

/// Prints "skerry: " and a line on stderr. Unlike `fmt::print`, it survives a closed stderr.
template <class... Args>
[[gnu::cold]] void warn(fmt::format_string<Args...> format, Args&&... args) {
  std::fprintf(stderr, "skerry: %s\n", fmt::format(format, std::forward<Args>(args)...).c_str());
}

}  // namespace skerry
