// The format has no header, so only the numbers themselves can show that a file is something else.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "lidar/scan.h"

namespace lidar {
namespace {

namespace fs = std::filesystem;

/// Hundreds of times a real scan.
constexpr uintmax_t kMaxBytes = uintmax_t{1} << 30;

[[noreturn]] void refuse(const fs::path& path, std::string_view cause) {
  throw std::runtime_error(fmt::format("{}: {}", path.string(), cause));
}

std::string read_bytes(const fs::path& path) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error) refuse(path, error.message());
  if (size == 0) refuse(path, "the file is empty");
  if (size > kMaxBytes) refuse(path, fmt::format("{} bytes is over the limit of 1 GiB", size));
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes))) {
    refuse(path, std::generic_category().message(errno));
  }
  return bytes;
}

/// Formats in which people keep point clouds, and whose numbers could pass for a scan's.
std::optional<std::string_view> known_format(std::string_view bytes) {
  constexpr auto kSignatures = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"# .PCD", "a PCD file"},
       {"VERSION", "a PCD file"},
       {"ply\n", "a PLY file"},
       {"ply\r", "a PLY file"},
       {"LASF", "a LAS file"},
       {"\x93NUMPY", "a NumPy file"},
       {"PK\x03\x04", "a ZIP archive"}});
  for (const auto& [signature, name] : kSignatures) {
    if (bytes.starts_with(signature)) return name;
  }
  // A PCD file may start with any comment.
  if (bytes.substr(0, 65536).find("\nFIELDS ") != std::string_view::npos) return "a PCD file";
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  const auto is_text = [](char c) {
    return (c >= ' ' && c <= '~') || c == '\t' || c == '\n' || c == '\r';
  };
  if (std::ranges::all_of(bytes.substr(0, 4096), is_text)) return "text";
  return std::nullopt;
}

/// Other data read as float32 is mostly huge or tiny. NaN is how some sensors say "no return".
bool holds_coordinates(const Scan& scan) {
  int64_t absurd = 0;
  for (int64_t point = 0; point < scan.size(); ++point) {
    absurd += std::any_of(&scan.values[point * scan.columns],
                          &scan.values[point * scan.columns] + 3, [](float value) {
                            return std::isfinite(value) && value != 0 &&
                                   (std::abs(value) > 1e7F || std::abs(value) < 1e-18F);
                          });
  }
  return absurd <= scan.size() / 20;
}

/// Values a whole row apart are alike, so the true width has the smallest steps.
std::optional<int64_t> likelier_columns(const Scan& scan) {
  constexpr int64_t kWidest = 8;
  const int64_t size = std::ssize(scan.values);
  const auto distance = [&](int64_t columns) {
    const int64_t count = std::min<int64_t>(size, 1 << 20) - columns;
    double sum = 0;
    for (int64_t i = 0; i < count; ++i) {
      const float step = std::abs(scan.values[i + columns] - scan.values[i]);
      if (std::isfinite(step)) sum += step;
    }
    return sum / static_cast<double>(count);
  };
  // Few values are weak evidence: they need a wider margin, and must make whole rows.
  const bool is_short = size < 1024;
  const double margin = is_short ? std::max(0.5, 0.95 - 2 / std::sqrt(size)) : 0.9;
  int64_t best = scan.columns;
  for (int64_t columns = 3; columns <= kWidest; ++columns) {
    if (is_short && (size % columns != 0 || size < 2 * std::max(columns, scan.columns))) continue;
    // By a margin, since twice the true width does about as well as the true width.
    if (columns % best != 0 && distance(columns) < margin * distance(best)) best = columns;
  }
  return best == scan.columns ? std::nullopt : std::optional(best);
}

}  // namespace

Scan read_scan(const fs::path& path, std::optional<int64_t> columns) {
  const std::string bytes = read_bytes(path);
  if (const auto format = known_format(bytes)) {
    refuse(path, fmt::format("this is {}, not raw rows of float32", *format));
  }
  Scan scan{std::vector<float>(bytes.size() / sizeof(float)),
            columns.value_or(path.string().ends_with(".pcd.bin") ? 5 : 4)};
  std::copy_n(bytes.data(), scan.values.size() * sizeof(float),
              reinterpret_cast<char*>(scan.values.data()));
  if (!holds_coordinates(scan)) {
    refuse(path, "this is not a scan: read as rows of float32, it holds no plausible coordinates");
  }
  if (const auto likelier = columns ? std::nullopt : likelier_columns(scan)) {
    refuse(path, fmt::format("its rows seem to have {} columns, not {}: say which with --columns",
                             *likelier, scan.columns));
  }
  if (bytes.size() % (scan.columns * sizeof(float)) != 0) {
    refuse(
        path,
        fmt::format(
            "{} bytes are not whole rows of {} float32: the file is cut short, or needs --columns",
            bytes.size(), scan.columns));
  }
  return scan;
}

Scan simulated_street() {
  const std::string bytes = read_bytes(SKERRY_DEMO_SCAN);
  std::vector<std::array<int16_t, 3>> centimetres(bytes.size() / 6);
  std::copy_n(bytes.data(), 6 * centimetres.size(), reinterpret_cast<char*>(centimetres.data()));
  Scan scan;
  for (const auto& point : centimetres) {
    for (const float coordinate : point) scan.values.push_back(coordinate / 100);
    scan.values.push_back(0);
  }
  return scan;
}

}  // namespace lidar
