#include <cstring>
#include <filesystem>

#include "network/graphs.h"
#include "support/errors.h"
#include "support/scratch_file.h"

namespace skerry::testing {
namespace {

using Bytes = std::vector<std::byte>;

/// A safetensors file whose header and graph can be changed. It has no checksum to give that away.
struct OpenFile {
  explicit OpenFile(const Bytes& bytes) {
    int64_t length = 0;
    std::memcpy(&length, bytes.data(), 8);
    const auto* text = reinterpret_cast<const char*>(bytes.data()) + 8;
    header = Json::parse(text, text + length);
    graph = Json::parse(header["__metadata__"]["graph"].get<std::string>());
    header["__metadata__"].erase("checksum");
    header["__metadata__"]["format_version"] = "1";
    data.assign(bytes.begin() + 8 + length, bytes.end());
  }

  Network load(bool with_graph = true) {
    if (with_graph) header["__metadata__"]["graph"] = graph.dump();
    const std::string text = header.dump();
    const int64_t length = std::ssize(text);
    Bytes bytes(8 + text.size());
    std::memcpy(bytes.data(), &length, 8);
    std::memcpy(bytes.data() + 8, text.data(), text.size());
    bytes.insert(bytes.end(), data.begin(), data.end());
    return Network::from_bytes({}, bytes);
  }

  Json header;
  Json graph;
  Bytes data;
};

TEST(NetworkFile, SavesTheWeightsAsGivenAndLoadsTheSameBits) {
  const GraphWriter g = mixed_graph();
  const Network network = g.build({});
  const ScratchFile file;
  network.save(file.path);
  const Weights stored = Weights::load(file.path);
  for (const auto& [name, tensor] : g.tensors)
    EXPECT_EQ(download(stored.at(name)), download(tensor));
  const Network loaded = Network::load({}, file.path);
  EXPECT_EQ(loaded.to_bytes(), network.to_bytes());
  const NetworkInput input = random_input({}, 50);
  EXPECT_EQ(download(run({}, loaded, input)[0].features),
            download(run({}, network, input)[0].features));
  EXPECT_ERROR(ValueError, "cannot be written", network.save(file.path + "/inside"));
}

TEST(NetworkFile, DamageIsNamed) {
  const Bytes bytes = mixed_graph().build({}).to_bytes();
  const auto expect = [&](const std::string& cause, const std::string& path, const Json& value) {
    OpenFile file(bytes);
    (path.starts_with("/__") ? file.header : file.graph)[Json::json_pointer(path)] = value;
    EXPECT_ERROR(ValueError, cause, file.load());
  };
  expect("format version 3, and this Skerry reads up to version 2", "/__metadata__/format_version",
         "3");
  expect("its metadata has no 'checksum'", "/__metadata__/format_version", "2");
  expect("not a Skerry network", "/__metadata__/format", "pt");
  expect("its precision is 'int4'", "/__metadata__/precision", "int4");
  expect("its scan settings", "/__metadata__/scan", "{");
  expect("the graph has version 3", "/version", 3);
  // The steps are the input's sites, its features, the first pairs, and the first convolution.
  expect("its op 'eval' is unknown", "/steps/3/op", "eval");
  expect("in a cycle", "/steps/3/inputs/0", "relu2");
  expect("which must be pairs", "/steps/3/inputs/1", "input");
  expect("the tensor 'other' is missing", "/steps/3/weight", "other");
  expect("'t3' must have shape [3, 3, 4, out channels]", "/steps/3/weight", "t3");
  expect("'groups' is unknown here", "/steps/3/groups", 2);
  expect("the limits are 1 and 65536", "/steps/1/channels", 1 << 20);
  expect("must have the inputs 'coords', and 'features'", "/steps/1/input", "other");
  expect("kernel", "/steps/2/kernel/0", 1000001);
  expect("the limit is 81920", "/steps", std::vector<Json>(5 * kMaxNetworkSteps + 1));
}

TEST(NetworkFile, NoChangedBitGoesUnnoticed) {
  GraphWriter g(2, {4, 4, 4});
  g.give(g.norm(g.add("linear", {"input"}, {{"weight", g.random_tensor({2, 3})}}), 3));
  const Bytes bytes =
      g.build({}).with_scan({.voxel_size = {1, 1, 1}, .fields = {"x", "y"}}).to_bytes();
  for (size_t i = 0; i < bytes.size(); ++i) {
    Bytes changed = bytes;
    changed[i] ^= std::byte{1} << (i % 5);
    EXPECT_THROW(Network::from_bytes({}, changed), ValueError) << i;
  }
}

/// Replaces, removes or copies one value somewhere inside.
void mutate(Json& root, Random& random) {
  static const Json kValues = Json::parse(
      R"([0, 1, 2, 3, 7, 8, -1, 0.5, 1e300, 65537, 2147483648, 9223372036854775807, true, null, [], {},
          "", "input", "relu2", "conv3", "t0", "t1", "conv", "concat", "dense", "quantize", "sum",
          "coords", "prune", "take", "window_pairs", "mask", "inverse", "regular", "transposed", "batch", "axis3", "I8", "F16", [1, 1], [5, 3]])");
  const auto pick = [&](auto& list) {
    return std::next(list.begin(), random_int(random, 0, std::ssize(list) - 1));
  };
  const Json leaves = root.flatten();
  Json::json_pointer place(pick(leaves).key());
  if (random_int(random, 0, 4) == 0 && !place.parent_pointer().empty()) place.pop_back();
  const int64_t how = random_int(random, 0, 4);
  if (how == 0) {
    root = root.patch({{{"op", "remove"}, {"path", place.to_string()}}});
  } else {
    root[place] = how == 1 ? *pick(leaves) : *pick(kValues);
  }
}

// SKERRY_FUZZ_FILES sets the number, for a long run under the sanitizers.
TEST(NetworkFile, AFuzzedFileIsRefusedOrRuns) {
  const char* const wanted = std::getenv("SKERRY_FUZZ_FILES");
  const int count = wanted != nullptr ? std::stoi(wanted) : 600;
  const NetworkInput input = random_input({}, 12);
  const Network real = mixed_graph().build({});
  const std::array originals{
      real.to_bytes(), real.quantized({}, std::span(&input, 1), 1).to_bytes(),
      edgeless_graph().build({}).to_bytes(), pruning_graph().build({}).to_bytes()};
  const NetworkInput on_a_line = random_input({}, 12, 1, {16});
  const std::array inputs{input, input, on_a_line, on_a_line};
  const int64_t limit = cpu().pool().memory_limit();
  cpu().pool().set_memory_limit(int64_t{1} << 28);
  Random random(1);
  int loaded = 0;
  for (int i = 0; i < count; ++i) {
    Bytes bytes = originals[i % 4];
    OpenFile file(bytes);
    const auto damaged = [&] {
      if (i % 5 == 2) {  // A graph of version 1.
        GraphWriter old = i % 4 < 2 ? mixed_graph() : edgeless_graph();
        mutate(old.json, random);
        return Network::from_graph({}, old.json.dump(), Weights(old.tensors, "Network.from_bytes"));
      }
      if (i % 5 > 0) {
        mutate(i % 5 == 1 ? file.header : file.graph, random);
        return file.load(i % 5 > 1);
      }
      bytes[random_int(random, 0, std::ssize(bytes) - 1)] = static_cast<std::byte>(random());
      if (i % 3 == 0) bytes.resize(random_int(random, 0, std::ssize(bytes)));
      return Network::from_bytes({}, bytes);
    };
    std::optional<Network> network;
    try {
      network = damaged();
      ++loaded;
      EXPECT_FALSE(network->to_string().empty());
      run({}, *network, inputs[i % 4]);
    } catch (const Error& error) {
      if (network) continue;
      EXPECT_NE(dynamic_cast<const ValueError*>(&error), nullptr) << error.what();
      EXPECT_THAT(error.what(), ::testing::StartsWith("Network.from_bytes: "));
    }
  }
  cpu().pool().set_memory_limit(limit);
  EXPECT_GT(loaded, count / 30);
  EXPECT_LT(loaded, count / 2);
}

}  // namespace
}  // namespace skerry::testing
