#include "bindings/current.h"

#include <ranges>
#include <vector>

#include "base/check.h"

namespace skerry::python {
namespace {

struct EnteredContext {
  Context context;
  bool is_foreign;
};

thread_local std::vector<EnteredContext> entered;

}  // namespace

Context current_context(Device& device) {
  for (const EnteredContext& own : std::views::reverse(entered)) {
    if (own.context.device() == device) return own.context;
  }
  return device;
}

void enter_context(const Context& context) { entered.push_back({context, false}); }
void enter_foreign_context(const Context& context) { entered.push_back({context, true}); }

std::optional<Stream> current_foreign_stream() {
  if (entered.empty() || !entered.back().is_foreign) return std::nullopt;
  return entered.back().context.stream();
}

void leave_context() {
  if (entered.empty()) fail("Stream.__exit__", "this thread has entered no stream");
  entered.pop_back();
}

Device& resolve(const DeviceLike& device) {
  if (const auto* name = std::get_if<std::string>(&device)) return find_device(*name);
  return *std::get<Device*>(device);
}

}  // namespace skerry::python
