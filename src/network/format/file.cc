// A network as a safetensors file. docs/network-format.md describes it.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "network/format/checksum.h"
#include "network/format/graph_json.h"
#include "network/format/replace_file.h"
#include "network/run/model.h"
#include "scan/settings.h"
#include "tensor/operands.h"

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
  if (version != "1" && version != std::to_string(kNetworkFormat)) {
    fail(file.name(),
         "has format version {}, and this Skerry reads up to version {}: upgrade Skerry", version,
         kNetworkFormat);
  }
  if (version != "1") metadata_at(file, "checksum");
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

/// JSON has no infinity, so the largest finite number stands for it.
std::array<double, 6> with_largest_as(std::array<double, 6> limits, double old, double value) {
  for (double& limit : limits) {
    if (std::abs(limit) == old) limit = std::copysign(value, limit);
  }
  return limits;
}

std::optional<ScanSettings> read_scan(const Safetensors& file) {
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
  if (fields.has("codes")) scan.codes = fields.sizes("codes");
  if (fields.has("max_voxels")) scan.max_voxels = fields.size("max_voxels");
  if (fields.has("crop"))
    scan.crop = with_largest_as(read_numbers<6>(fields, "crop"), DBL_MAX, HUGE_VAL);
  if (fields.has("rows")) scan.rows = static_cast<ScanRows>(fields.choice("rows", scan::kScanRows));
  if (fields.has("columns")) scan.scan_columns = fields.texts("columns");
  if (fields.has("clip"))
    scan.clip = with_largest_as(read_numbers<6>(fields, "clip"), DBL_MAX, HUGE_VAL);
  if (fields.has("centre"))
    scan.centre = static_cast<ScanCentre>(fields.choice("centre", scan::kScanCentres));
  if (fields.has("scales")) scan.scales = fields.numbers("scales");
  scan.centre_rows = fields.has("centre_rows") && fields.flag("centre_rows");
  scan.from_corner = fields.has("from_corner") && fields.flag("from_corner");
  if (fields.has("block_margin")) scan.block_margin = fields.size("block_margin");
  fields.finish();
  return scan;
}

std::string scan_json(const ScanSettings& scan) {
  Json json{{"voxel_size", scan.voxel_size},
            {"fields", scan.fields},
            {"axes", scan.axes},
            {"classes", scan.classes},
            {"output", scan.output}};
  if (!scan.codes.empty()) json["codes"] = scan.codes;
  if (scan.bounds) json["bounds"] = *scan.bounds;
  if (scan.max_points_per_voxel) json["max_points_per_voxel"] = *scan.max_points_per_voxel;
  if (scan.max_voxels) json["max_voxels"] = *scan.max_voxels;
  if (scan.crop) json["crop"] = with_largest_as(*scan.crop, HUGE_VAL, DBL_MAX);
  if (scan.rows != ScanRows::kVoxels) json["rows"] = scan::kScanRows[static_cast<int>(scan.rows)];
  if (!scan.scan_columns.empty()) json["columns"] = scan.scan_columns;
  if (scan.clip) json["clip"] = with_largest_as(*scan.clip, HUGE_VAL, DBL_MAX);
  if (scan.centre != ScanCentre::kOff)
    json["centre"] = scan::kScanCentres[static_cast<int>(scan.centre)];
  if (!scan.scales.empty()) json["scales"] = scan.scales;
  if (scan.centre_rows) json["centre_rows"] = true;
  if (scan.from_corner) json["from_corner"] = true;
  if (scan.block_margin) json["block_margin"] = *scan.block_margin;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// Reads the tensors that loading had no use for.
void check_sum(const Safetensors& file, nn::Checksum& checksum) {
  if (!file.metadata().contains("checksum")) return;
  for (const auto& entry : file.entries()) {
    if (!checksum.has(entry.first)) checksum.add(entry.first, file.read(entry.first));
  }
  if (checksum.with(file.metadata()) != file.metadata().at("checksum"))
    fail(file.name(), "is damaged: its contents do not match its checksum");
}

/// The graph is checked before a weight is read.
std::shared_ptr<const nn::Model> read_model(const Context& context, const Safetensors& file,
                                            std::optional<DType> precision) {
  check_format(file);
  nn::Checksum checksum;
  const nn::TensorSource source{file.name(),
                                [&](const std::string& name) {
                                  return nn::TensorInfo{name, file.at(name).dtype.value(),
                                                        file.at(name).shape};
                                },
                                [&](const std::string& name) {
                                  Tensor tensor = file.read(name);
                                  checksum.add(name, tensor);
                                  return tensor;
                                }};
  const DType stored = stored_precision(file);
  const nn::Graph graph = nn::read_graph(metadata_at(file, "graph"), source);
  auto model = std::make_shared<nn::Model>(context, graph, source, precision.value_or(stored));
  check_sum(file, checksum);
  return model;
}

void write_network(const Network& network, const nn::Model& model, WriteBytes write) {
  Metadata metadata{{"format", std::string(kFormatName)},
                    {"format_version", std::to_string(kNetworkFormat)},
                    {"graph", nn::write_graph(model.graph)},
                    {"precision", std::string(name_of(network.precision()))}};
  if (const auto& scan = network.scan()) metadata["scan"] = scan_json(*scan);
  const std::map<std::string, Tensor> tensors = model.tensors.unpack();
  nn::Checksum checksum;
  for (const auto& [name, tensor] : tensors) checksum.add(name, packed(Context(), tensor));
  metadata["checksum"] = checksum.with(metadata);
  write_safetensors(tensors, metadata, write);
}

}  // namespace

Network::Network(const Context& context, const Safetensors& file, std::optional<DType> precision)
    : model_(read_model(context, file, precision)) {
  if (std::optional<ScanSettings> scan = read_scan(file))
    scan_ = scan::checked(file.name() + ": its scan settings", *this, std::move(*scan));
}

Network Network::load(const Context& context, const std::filesystem::path& path,
                      std::optional<DType> precision) {
  return {context, Safetensors(path), precision};
}

Network Network::from_bytes(const Context& context, std::span<const std::byte> bytes,
                            std::optional<DType> precision) {
  return {context, Safetensors(bytes, "Network.from_bytes"), precision};
}

Network Network::from_graph(const Context& context, std::string_view graph,
                            const Weights& weights) {
  const nn::TensorSource source = nn::source_of(weights);
  return {std::make_shared<nn::Model>(context, nn::read_graph(graph, source), source, std::nullopt),
          {}};
}

std::vector<std::byte> Network::to_bytes() const {
  // Joined afterwards, since a vector that grows would hold the weights twice more.
  std::vector<std::vector<std::byte>> pieces;
  size_t size = 0;
  write_network(*this, *model_, [&](std::span<const std::byte> more) {
    size += pieces.emplace_back(more.begin(), more.end()).size();
  });
  std::vector<std::byte> bytes;
  bytes.reserve(size);
  for (auto& piece : pieces) {
    const std::vector<std::byte> taken = std::move(piece);
    bytes.insert(bytes.end(), taken.begin(), taken.end());
  }
  return bytes;
}

void Network::save(const std::filesystem::path& path) const {
  replace_file(path, [&](WriteBytes write) { write_network(*this, *model_, write); });
}

}  // namespace skerry
