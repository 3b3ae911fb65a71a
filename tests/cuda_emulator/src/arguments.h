// What a kernel is handed. Nothing can stop it from reading the host's memory, so its arguments are
// searched for addresses, also inside structs and lambdas.
#pragma once

#include <memory>
#include <vector>

#include "emulator/execution.h"
#include "runtime.h"

namespace skerry::emulator {

// Dies of a plain pointer to pageable memory. Returns the device memory that the words lie in.
std::vector<std::shared_ptr<Allocation>> check_arguments(const Runtime& runtime,
                                                         const std::vector<Argument>& arguments);

}  // namespace skerry::emulator
