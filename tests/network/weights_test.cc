#include "skerry/nn/weights.h"

#include <array>
#include <bit>
#include <cstdlib>
#include <fstream>

#include "support/errors.h"
#include "support/scratch_file.h"
#include "support/values.h"

namespace skerry::testing {
namespace {

template <class T>
std::string bytes_of(T value) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(T)>>(value);
  return {bytes.begin(), bytes.end()};
}

std::string file_of(const std::string& header, const std::string& data = "") {
  return bytes_of(header.size()) + header + data;
}

/// A file with one tensor.
std::string file_with(const std::string& fields, int bytes) {
  return file_of(R"({"t":{)" + fields + "}}", std::string(bytes, '\2'));
}

// No tensor after the first is aligned.
const std::string kHeader = R"({"__metadata__":{"format":"pt"},)"
                            R"("conv.weight":{"dtype":"F32","shape":[2,1],"data_offsets":[1,9]},)"
                            R"("größe \"1\"":{"dtype":"BOOL","shape":[1],"data_offsets":[0,1]},)"
                            R"("none":{"dtype":"F16","shape":[0,3],"data_offsets":[9,9]},)"
                            R"("steps":{"dtype":"I64","shape":[],"data_offsets":[9,17]},)"
                            R"("tiny":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[17,19]}}  )";
const std::string kData = "\1" + bytes_of(1.5F) + bytes_of(-2.F) + bytes_of(int64_t{7}) + "xy";

class WeightsTest : public ::testing::Test {
 protected:
  Weights load(const std::string& bytes) const {
    std::ofstream(file.path, std::ios::binary) << bytes;
    return Weights::load(file.path);
  }

  const ScratchFile file;
};

TEST_F(WeightsTest, ReadsEveryTensorUnderItsName) {
  const Weights weights = load(file_of(kHeader, kData));
  EXPECT_THAT(weights.names(),
              ::testing::ElementsAre("conv.weight", "größe \"1\"", "none", "steps", "tiny"));
  EXPECT_EQ(weights.at("conv.weight", {2, 1}).to_vector<float>(), (std::vector{1.5F, -2.F}));
  EXPECT_EQ(weights.at("steps", {}).to_vector<int64_t>(), Dims{7});
  EXPECT_EQ(weights.at("none", {0, 3}).dtype(), DType::kFloat16);
  EXPECT_TRUE(*weights.at("größe \"1\"").data<bool>());
  EXPECT_TRUE(weights.at("steps").read_only());
  EXPECT_THAT(load(file_of("{}")).names(), ::testing::IsEmpty());
}

TEST_F(WeightsTest, NamesATensorThatCannotBeUsed) {
  const Weights weights = load(file_of(kHeader, kData));
  EXPECT_ERROR(ValueError, file.path + ": 'conv.bias' is missing", weights.at("conv.bias"));
  EXPECT_ERROR(ValueError, "but 'conv.weight' is there", weights.at("weight"));
  EXPECT_ERROR(ValueError, "'conv.weight' must have shape [1, 2], got [2, 1]",
               weights.at("conv.weight", {1, 2}));
  EXPECT_ERROR(ValueError, "'tiny' has the dtype F8_E4M3", weights.at("tiny"));
}

TEST_F(WeightsTest, NamesWhatIsWrongWithAFile) {
  const std::string whole = file_of(kHeader, kData);
  const std::string twice = R"({"t":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},)"
                            R"("t":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}})";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "is empty"},
      {whole.substr(0, 5), "is cut short"},
      {whole.substr(0, 40), "is cut short: it has 32 of its header's"},
      {whole.substr(0, whole.size() - 3), "is cut short: 'steps' lacks 1 bytes"},
      {whole + "\r\n", "is damaged: 2 bytes follow"},
      {"PK\3\4" + whole, "is a torch.save or ZIP file"},
      {"version https", "is a Git LFS pointer"},
      {"<!DOCTYPE html>", "is not a safetensors file"},
      {bytes_of(kMaxSafetensorsHeaderBytes + 1),
       "is not a safetensors file, or its header is over the limit"},
      {file_of("[]"), "is damaged or not a safetensors file"},
      {file_of(R"({"t":)" + std::string(20'000, '[') + std::string(20'000, ']') + "}"),
       "is damaged or not a safetensors file"},
      {file_of(twice, "ab"), "'t' is damaged: its data must start at 0"},
      {file_with(R"("dtype":"F32","shape":[-1],"data_offsets":[0,4])", 4),
       "'t' is damaged: shape must be"},
      {file_with(R"("dtype":"F32","shape":[1],"data_offsets":[4,0])", 4),
       "'t' is damaged: data_offsets must be"},
      {file_with(R"("dtype":"F32","shape":[2],"data_offsets":[0,4])", 4),
       "'t' is damaged: F32 of shape [2] takes 8 bytes, got 4"},
      {file_with(R"("dtype":"F32","shape":[4611686018427387904],"data_offsets":[0,0])", 0),
       "'t' is damaged: shape"},
      {file_with(R"("dtype":"BOOL","shape":[1],"data_offsets":[0,1])", 1),
       "'t' is damaged: a BOOL"}};
  for (const auto& entry : cases)
    EXPECT_ERROR(ValueError, file.path + ": " + entry.second, load(entry.first));
  EXPECT_ERROR(ValueError, "No such file", Weights::load(file.path + ".absent"));
  EXPECT_ERROR(ValueError, "Is a directory", Weights::load(::testing::TempDir()));
}

/// Replaces a few short runs of `text` with pieces of JSON, or with noise.
std::string mutated(Random& random, std::string text) {
  const std::vector<std::string> pieces{"",
                                        "0",
                                        "1",
                                        "9",
                                        "-",
                                        ",",
                                        "\"",
                                        "[",
                                        "]",
                                        "{",
                                        "}",
                                        "null",
                                        "1e3",
                                        "F64",
                                        "BOOL",
                                        "9223372036854775807",
                                        "18446744073709551615",
                                        "4294967296,4294967296",
                                        "\\u0000",
                                        "\xff"};
  for (int64_t edits = random_int(random, 1, 3); edits > 0; --edits) {
    const int64_t choice = random_int(random, 0, std::ssize(pieces));
    const int64_t at = random_int(random, 0, std::ssize(text));
    text.replace(
        at, random_int(random, 0, 2),
        choice < std::ssize(pieces) ? pieces[choice] : std::string(1, static_cast<char>(random())));
  }
  return text;
}

// Under AddressSanitizer this also shows that no tensor reaches outside the file.
TEST_F(WeightsTest, AFuzzedFileLoadsWholeOrIsRefused) {
  const int rounds = std::getenv("SKERRY_LARGE_TESTS") == nullptr ? 3000 : 1'000'000;
  Random random(1);
  int loaded = 0;
  for (int round = 0; round < rounds; ++round) {
    const std::string bytes = round % 4 == 0 ? mutated(random, file_of(kHeader, kData))
                                             : file_of(mutated(random, kHeader), kData);
    try {
      const Weights weights = load(bytes);
      ++loaded;
      for (const std::string& name : weights.names()) {
        const auto memory = weights.at(name).footprint();
        const std::string held(reinterpret_cast<const char*>(memory.data()), memory.size());
        ASSERT_NE(bytes.find(held), std::string::npos) << "round " << round;
      }
    } catch (const ValueError& error) {
      ASSERT_THAT(error.what(), ::testing::StartsWith(file.path)) << "round " << round;
    }
  }
  EXPECT_GT(loaded, rounds / 20);
  EXPECT_LT(loaded, rounds / 2);
}

}  // namespace
}  // namespace skerry::testing
