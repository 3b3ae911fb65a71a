#include "lidar/write_rows.h"

#include <cerrno>
#include <fstream>
#include <system_error>
#include <vector>

namespace lidar {

void write_bytes(const std::filesystem::path& path, std::span<const std::byte> bytes) {
  std::ofstream file(path, std::ios::binary);
  if (!file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes)).flush()) {
    throw std::system_error(errno, std::generic_category(), path.string());
  }
}

void write_rows(const std::filesystem::path& path, const skerry::Tensor& coords,
                const skerry::Tensor& features) {
  const std::vector<int32_t> sites = coords.to_vector<int32_t>();
  const std::vector<float> values = features.to_vector<float>();
  const int64_t channels = features.shape()[1];
  std::vector<float> rows;
  for (int64_t row = 0; row < features.shape()[0]; ++row) {
    rows.insert(rows.end(), sites.begin() + 4 * row + 1, sites.begin() + 4 * (row + 1));
    rows.insert(rows.end(), values.begin() + channels * row, values.begin() + channels * (row + 1));
  }
  write_bytes(path, std::as_bytes(std::span(rows)));
}

}  // namespace lidar
