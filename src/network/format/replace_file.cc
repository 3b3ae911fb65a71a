#include "network/format/replace_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>

#include "base/check.h"

namespace skerry {

void replace_file(const std::filesystem::path& path, FunctionRef<void(WriteBytes)> fill) {
  const auto check = [&](bool succeeded) {
    if (!succeeded)
      fail(path.string(), "cannot be written: {}", std::generic_category().message(errno));
  };
  struct stat before{};
  const bool exists = stat(path.c_str(), &before) == 0;
  if (exists && !S_ISREG(before.st_mode))
    fail(path.string(), "cannot be written: it is not a plain file");
  const std::filesystem::path target = exists ? std::filesystem::canonical(path) : path;
  const std::filesystem::path partial =
      target.parent_path() / fmt::format(".skerry-{:08x}.partial", std::random_device()());
  const auto discard = [&](std::FILE* file) {
    std::fclose(file);
    std::remove(partial.c_str());
  };
  const std::unique_ptr<std::FILE, decltype(discard)> file(std::fopen(partial.c_str(), "wbxe"),
                                                           discard);
  check(file != nullptr);
  const int descriptor = fileno(file.get());
  if (exists) {
    // Only root may give a file away. A group that cannot be kept must not pass its rights on.
    const bool keeps_group = fchown(descriptor, before.st_uid, before.st_gid) == 0 ||
                             fchown(descriptor, static_cast<uid_t>(-1), before.st_gid) == 0;
    check(fchmod(descriptor, before.st_mode & (keeps_group ? 0777 : 0707)) == 0);
  }
  fill([&](std::span<const std::byte> bytes) {
    check(std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size());
  });
  check(std::fflush(file.get()) == 0 && fsync(descriptor) == 0 &&
        std::rename(partial.c_str(), target.c_str()) == 0);
}

}  // namespace skerry
