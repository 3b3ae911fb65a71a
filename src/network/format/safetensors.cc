#include "network/format/safetensors.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "base/check.h"
#include "base/math.h"
#include "network/graph/json_fields.h"
#include "skerry/nn/weights.h"
#include "tensor/layout.h"
#include "tensor/operands.h"

namespace skerry {
namespace {

using nn::Json;
using Entry = Safetensors::Entry;
using Named = std::pair<std::string_view, DType>;

static_assert(std::endian::native == std::endian::little, "tensors are the file's bytes");

constexpr int64_t kLengthBytes = 8;

constexpr auto kDtypes = std::to_array<Named>({{"BOOL", DType::kBool},
                                               {"U8", DType::kUInt8},
                                               {"I8", DType::kInt8},
                                               {"I16", DType::kInt16},
                                               {"I32", DType::kInt32},
                                               {"I64", DType::kInt64},
                                               {"F16", DType::kFloat16},
                                               {"BF16", DType::kBFloat16},
                                               {"F32", DType::kFloat32},
                                               {"F64", DType::kFloat64},
                                               {"C64", DType::kComplex64}});

/// Says what people pass by mistake, given the bytes that stand in place of the header's length.
[[noreturn]] void refuse_foreign(std::string_view file, std::string_view start) {
  if (start.starts_with("PK\x03\x04") || start.starts_with("\x80\x02")) {
    fail(file,
         "is a torch.save or ZIP file. Make a network of it with `skerry convert` or "
         "skerry.torch.export, "
         "or plain weights with safetensors.torch.save_file");
  }
  if (start == "version ") fail(file, "is a Git LFS pointer; fetch it with git lfs pull");
  fail(file, "is not a safetensors file, or its header is over the limit of {} MiB",
       kMaxSafetensorsHeaderBytes >> 20);
}

Dims sizes_in(std::string_view where, const Json& fields, const char* field) {
  const auto list = fields.find(field);
  if (list == fields.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), nn::JsonFields::is_size)) {
    fail(where, "{} must be a list of sizes", field);
  }
  return list->get<Dims>();
}

int64_t bytes_of(std::string_view where, const Dims& shape, DType dtype) {
  try {
    return checked_size(where, shape, itemsize(dtype)) * itemsize(dtype);
  } catch (const MemoryError& error) {
    throw ValueError(error.what());  // More memory would not help.
  }
}

Entry parse_entry(std::string_view file, const std::string& name, const Json& fields) {
  const std::string where = fmt::format("{}: '{}' is damaged", file, name);
  const auto dtype = fields.find("dtype");
  if (dtype == fields.end() || !dtype->is_string()) fail(where, "it has no dtype");
  const Dims range = sizes_in(where, fields, "data_offsets");
  if (range.size() != 2 || range[0] > range[1])
    fail(where, "data_offsets must be a start and an end");
  Entry entry{dtype->get<std::string>(), {}, sizes_in(where, fields, "shape"), range[0], range[1]};
  const auto* known = std::ranges::find(kDtypes, entry.dtype_name, &Named::first);
  if (known == kDtypes.end()) return entry;
  entry.dtype = known->second;
  const int64_t bytes = bytes_of(where, entry.shape, known->second);
  if (bytes != entry.end - entry.begin) {
    fail(where, "{} of shape {} takes {} bytes, got {}", entry.dtype_name, entry.shape, bytes,
         entry.end - entry.begin);
  }
  return entry;
}

/// The entries' bytes must be the rest of the file. That also finds a name that the header has
/// twice, since the first one's bytes are left over.
void check_ranges(std::string_view file, const std::map<std::string, Entry>& entries,
                  int64_t bytes) {
  std::vector<std::tuple<int64_t, int64_t, std::string_view>> ranges;
  ranges.reserve(entries.size());
  for (const auto& [name, entry] : entries) ranges.emplace_back(entry.begin, entry.end, name);
  std::ranges::sort(ranges);
  int64_t reached = 0;
  for (const auto& [begin, end, name] : ranges) {
    if (begin != reached)
      fail(file, "'{}' is damaged: its data must start at {}, got {}", name, reached, begin);
    if (end > bytes)
      fail(file, "is cut short: '{}' lacks {} bytes", name, std::min(end - bytes, end - begin));
    reached = end;
  }
  if (reached < bytes) fail(file, "is damaged: {} bytes follow its last tensor", bytes - reached);
}

}  // namespace

Safetensors::Safetensors(const std::filesystem::path& path) : name_(path.string()) {
  std::error_code error;
  size_ = static_cast<int64_t>(std::filesystem::file_size(path, error));
  if (error) fail(name_, "{}", error.message());
  std::FILE* const opened = std::fopen(path.c_str(), "rbe");
  if (opened == nullptr) fail(name_, "{}", std::generic_category().message(errno));
  read_ = [file = std::shared_ptr<std::FILE>(opened, std::fclose), name = name_](
              int64_t offset, int64_t count, void* to) {
    for (int64_t done = 0; done < count;) {
      const ssize_t more =
          pread(fileno(file.get()), static_cast<char*>(to) + done, count - done, offset + done);
      if (more <= 0) fail(name, "could not be read to its end");
      done += more;
    }
  };
  read_entries();
}

Safetensors::Safetensors(std::span<const std::byte> bytes, std::string name)
    : name_(std::move(name)),
      size_(std::ssize(bytes)),
      read_([bytes](int64_t offset, int64_t count, void* to) {
        std::copy_n(bytes.data() + offset, count, static_cast<std::byte*>(to));
      }) {
  read_entries();
}

std::string Safetensors::read_header() {
  if (size_ == 0) fail(name_, "is empty");
  if (size_ < kLengthBytes) fail(name_, "is cut short: it has {} bytes", size_);
  std::array<char, kLengthBytes> start{};
  read_(0, kLengthBytes, start.data());
  const auto length = std::bit_cast<int64_t>(start);
  if (length < 0 || length > kMaxSafetensorsHeaderBytes)
    refuse_foreign(name_, {start.data(), start.size()});
  data_start_ = kLengthBytes + length;
  if (data_start_ > size_)
    fail(name_, "is cut short: it has {} of its header's {} bytes", size_ - kLengthBytes, length);
  std::string text(length, '\0');
  read_(kLengthBytes, length, text.data());
  return text;
}

void Safetensors::read_entries() {
  const Json header = nn::parse_json(read_header());
  if (!header.is_object())
    fail(name_, "is damaged or not a safetensors file: its header is not a JSON object");
  for (const auto& [name, fields] : header.get_ref<const Json::object_t&>()) {
    if (name != "__metadata__") {
      entries_.emplace(name, parse_entry(name_, name, fields));
    } else if (fields.is_object()) {
      for (const auto& [key, value] : fields.get_ref<const Json::object_t&>()) {
        if (value.is_string()) metadata_[key] = value.get<std::string>();
      }
    }
  }
  check_ranges(name_, entries_, size_ - data_start_);
}

const Entry& Safetensors::at(const std::string& tensor) const {
  const auto found = entries_.find(tensor);
  if (found == entries_.end()) fail(name_, "the tensor '{}' is missing", tensor);
  if (!found->second.dtype)
    fail(name_, "'{}' has the dtype {}, which Skerry lacks", tensor, found->second.dtype_name);
  return found->second;
}

Tensor Safetensors::read(const std::string& tensor) const {
  const Entry& entry = at(tensor);
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): callers have checked its `info`.
  const Tensor result = Tensor::empty(Context(), entry.shape, entry.dtype.value());
  const std::span bytes(static_cast<uint8_t*>(result.mutable_raw_data()), entry.end - entry.begin);
  read_(data_start_ + entry.begin, std::ssize(bytes), bytes.data());
  // C++ gives no meaning to a bool with any other value.
  if (entry.dtype == DType::kBool && std::ranges::any_of(bytes, [](uint8_t b) { return b > 1; }))
    fail(name_, "'{}' is damaged: a BOOL must be 0 or 1", tensor);
  return result.as_read_only();
}

void write_safetensors(const std::map<std::string, Tensor>& tensors, const Metadata& metadata,
                       FunctionRef<void(std::span<const std::byte>)> write) {
  // Wide elements first, so that every tensor is aligned for a reader that maps the file.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& entry) { return itemsize(entry.second.dtype()); });
  Json header{{"__metadata__", metadata}};
  int64_t end = 0;
  for (const auto& [name, tensor] : ordered) {
    const int64_t begin = std::exchange(end, end + tensor.size() * itemsize(tensor.dtype()));
    header[name] = {{"dtype", std::ranges::find(kDtypes, tensor.dtype(), &Named::second)->first},
                    {"shape", tensor.shape()},
                    {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), kLengthBytes), ' ');
  const int64_t length = std::ssize(text);
  if (length > kMaxSafetensorsHeaderBytes) {
    fail("safetensors", "the header would take {} bytes, and the limit is {} MiB", length,
         kMaxSafetensorsHeaderBytes >> 20);
  }
  write(std::as_bytes(std::span(&length, 1)));
  write(std::as_bytes(std::span(text)));
  for (const auto& entry : ordered) {
    const Tensor elements = packed(Context(), entry.second);
    write({elements.footprint().data(), static_cast<size_t>(elements.footprint().size())});
  }
}

}  // namespace skerry
