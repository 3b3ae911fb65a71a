#include "network/graph/op.h"

#include <map>

namespace skerry::nn {
namespace {

/// It is filled before `main`, and only read from then on.
std::map<std::string_view, MakeOp>& registry() {
  static std::map<std::string_view, MakeOp> by_name;
  return by_name;
}

}  // namespace

Registration::Registration(std::string_view name, MakeOp make) { registry().emplace(name, make); }

Registration::Registration(std::span<const std::string_view> names, MakeOp make) {
  for (const std::string_view name : names) registry().emplace(name, make);
}

MakeOp find_op(std::string_view name) {
  const auto found = registry().find(name);
  return found != registry().end() ? found->second : nullptr;
}

}  // namespace skerry::nn
