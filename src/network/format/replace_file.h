// Writing a file so that it appears whole or not at all.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "skerry/base/function.h"

namespace skerry {

using WriteBytes = FunctionRef<void(std::span<const std::byte>)>;

/// A file that is there keeps its mode and, where that is allowed, its owner. A link is followed.
void replace_file(const std::filesystem::path& path, FunctionRef<void(WriteBytes)> fill);

}  // namespace skerry
