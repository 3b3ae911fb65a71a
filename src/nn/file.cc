// A network as a safetensors file. docs/network-format.md describes it.
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "nn/json_fields.h"
#include "nn/model.h"
#include "nn/safetensors.h"

namespace skerry {
namespace {

using nn::Json;

constexpr std::string_view kFormatName = "skerry-network";

const std::string& metadata_at(const Safetensors& file, const std::string& key) {
  const auto found = file.metadata().find(key);
  if (found == file.metadata().end())
    fail(file.name(), "is damaged: its metadata has no '{}'", key);
  return found->second;
}

void check_format(const Safetensors& file) {
  const Metadata& metadata = file.metadata();
  if (!metadata.contains("format") || metadata.at("format") != kFormatName) {
    fail(file.name(),
         "has no graph, so it is not a Skerry network: make one with skerry.torch.export");
  }
  const std::string& version = metadata_at(file, "format_version");
  if (version != std::to_string(kNetworkFormat)) {
    fail(file.name(), "has format version {}, and this Skerry reads version {}: upgrade Skerry",
         version, kNetworkFormat);
  }
}

DType stored_precision(const Safetensors& file) {
  const std::string& name = metadata_at(file, "precision");
  for (const DType dtype :
       {DType::kFloat32, DType::kInt8, DType::kBFloat16, DType::kFloat16, DType::kFloat64}) {
    if (name == name_of(dtype)) return dtype;
  }
  fail(file.name(), "is damaged: its precision is '{}'", name);
}

template <size_t kCount>
std::array<double, kCount> read_numbers(nn::JsonFields& fields, const char* key) {
  const std::vector<double> given = fields.numbers(key);
  if (given.size() != kCount) fail(fields.where, "'{}' must have {} numbers", key, kCount);
  std::array<double, kCount> numbers{};
  std::ranges::copy(given, numbers.begin());
  return numbers;
}

std::optional<ScanSettings> read_scan(const Safetensors& file, const nn::Graph& graph) {
  if (!file.metadata().contains("scan")) return {};
  const Json json = nn::parse_json(file.metadata().at("scan"));
  nn::JsonFields fields(json, file.name() + ": its scan settings");
  ScanSettings scan{.voxel_size = read_numbers<3>(fields, "voxel_size"),
                    .fields = fields.texts("fields"),
                    .axes = fields.text("axes"),
                    .classes = fields.texts("classes"),
                    .output = fields.text("output")};
  if (fields.has("bounds")) scan.bounds = read_numbers<6>(fields, "bounds");
  if (fields.has("max_points_per_voxel"))
    scan.max_points_per_voxel = fields.size("max_points_per_voxel");
  fields.finish();
  return nn::checked_scan(fields.where, graph, std::move(scan));
}

std::string scan_json(const ScanSettings& scan) {
  Json json{{"voxel_size", scan.voxel_size},
            {"fields", scan.fields},
            {"axes", scan.axes},
            {"classes", scan.classes},
            {"output", scan.output}};
  if (scan.bounds) json["bounds"] = *scan.bounds;
  if (scan.max_points_per_voxel) json["max_points_per_voxel"] = *scan.max_points_per_voxel;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// Everything is checked before a weight is read.
auto read_network(const Context& context, const Safetensors& file, std::optional<DType> precision) {
  check_format(file);
  const nn::TensorSource source{file.name(),
                                [&](const std::string& name) {
                                  return nn::TensorInfo{file.at(name).dtype.value(),
                                                        file.at(name).shape};
                                },
                                [&](const std::string& name) { return file.read(name); }};
  const std::string& json = metadata_at(file, "graph");
  const DType stored = stored_precision(file);
  nn::Graph graph = nn::parse_graph(json, source);
  std::optional<ScanSettings> scan = read_scan(file, graph);
  return std::pair(
      nn::make_model(context, json, std::move(graph), source, precision.value_or(stored)),
      std::move(scan));
}

void write_network(const Network& network, const nn::Model& model,
                   FunctionRef<void(std::span<const std::byte>)> write) {
  Metadata metadata{{"format", std::string(kFormatName)},
                    {"format_version", std::to_string(kNetworkFormat)},
                    {"graph", model.graph_json},
                    {"precision", std::string(name_of(network.precision()))}};
  if (const auto& scan = network.scan()) metadata["scan"] = scan_json(*scan);
  write_safetensors(model.tensors.unpack(), metadata, write);
}

}  // namespace

Network Network::load(const Context& context, const std::filesystem::path& path,
                      std::optional<DType> precision) {
  auto [model, scan] = read_network(context, Safetensors(path), precision);
  return {std::move(model), std::move(scan)};
}

Network Network::from_bytes(const Context& context, std::span<const std::byte> bytes,
                            std::optional<DType> precision) {
  auto [model, scan] = read_network(context, Safetensors(bytes, "Network.from_bytes"), precision);
  return {std::move(model), std::move(scan)};
}

std::vector<std::byte> Network::to_bytes() const {
  std::vector<std::byte> bytes;
  write_network(*this, *model_, [&](std::span<const std::byte> more) {
    bytes.insert(bytes.end(), more.begin(), more.end());
  });
  return bytes;
}

void Network::save(const std::filesystem::path& path) const {
  const auto check = [&](bool succeeded) {
    if (!succeeded)
      fail(path.string(), "cannot be written: {}", std::generic_category().message(errno));
  };
  const std::filesystem::path partial =
      path.parent_path() / fmt::format(".skerry-{:08x}.partial", std::random_device()());
  const auto discard = [&](std::FILE* file) {
    std::fclose(file);
    std::remove(partial.c_str());
  };
  const std::unique_ptr<std::FILE, decltype(discard)> file(std::fopen(partial.c_str(), "wbxe"),
                                                           discard);
  check(file != nullptr);
  write_network(*this, *model_, [&](std::span<const std::byte> bytes) {
    check(std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size());
  });
  check(std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
        std::rename(partial.c_str(), path.c_str()) == 0);
}

}  // namespace skerry
