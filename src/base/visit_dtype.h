// From a dtype known at run time to a type known at compile time.
#pragma once

#include <array>
#include <string_view>
#include <type_traits>

#include "base/check.h"
#include "skerry/base/dtype.h"

namespace skerry {

/// Throws `TypeError` unless `dtype`, that of `argument`, is one of `Types`.
template <class... Types>
void check_dtype(std::string_view op, std::string_view argument, DType dtype) {
  if (((dtype != dtype_of<Types>()) && ...)) {
    const std::array names{name_of(dtype_of<Types>())...};
    fail<TypeError>(op, "{} must be {}, got {}", argument, fmt::join(names, " or "),
                    name_of(dtype));
  }
}

/// Calls `visitor.operator()<T>()` with the one of the types that `dtype` stands for. The dtype
/// has passed `check_dtype` with the same types.
template <class First, class... Rest, class Visitor>
decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  if constexpr (sizeof...(Rest) > 0) {
    if (dtype != dtype_of<First>()) return visit_dtype<Rest...>(dtype, visitor);
  }
  return visitor.template operator()<First>();
}

}  // namespace skerry
