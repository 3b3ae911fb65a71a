#include "network/graph/json_fields.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/check.h"

namespace skerry::nn {
namespace {

/// Copying and comparing a value recurse, so its depth must be small beside the stack.
bool is_shallow(const Json& value, int levels) {
  if (!value.is_structured()) return true;
  return levels > 0 && std::all_of(value.begin(), value.end(),
                                   [&](const Json& part) { return is_shallow(part, levels - 1); });
}

}  // namespace

JsonFields::JsonFields(const Json& object, std::string place)
    : where(std::move(place)), object_(object) {
  if (!object.is_object()) fail(where, "it is not a JSON object");
}

bool JsonFields::has(const char* key) const { return object_.contains(key); }

const Json& JsonFields::any(const char* key) {
  const auto found = object_.find(key);
  if (found == object_.end()) fail(where, "'{}' is missing", key);
  read_.emplace_back(key);
  return *found;
}

const Json& JsonFields::list(const char* key) {
  const Json& value = any(key);
  if (!value.is_array()) fail(where, "'{}' must be a list", key);
  return value;
}

template <class T, class Test>
T JsonFields::one(const char* key, Test test, std::string_view kind) {
  const Json& value = any(key);
  if (!std::invoke(test, value)) fail(where, "'{}' must be {}", key, kind);
  return value.get<T>();
}

template <class T, class Test>
std::vector<T> JsonFields::many(const char* key, Test test, std::string_view kind) {
  const Json& value = any(key);
  if (!value.is_array() || !std::ranges::all_of(value.get_ref<const Json::array_t&>(), test))
    fail(where, "'{}' must be a list of {}", key, kind);
  return value.get<std::vector<T>>();
}

std::string JsonFields::text(const char* key) {
  return one<std::string>(key, &Json::is_string, "text");
}

bool JsonFields::flag(const char* key) {
  return one<bool>(key, &Json::is_boolean, "true or false");
}
double JsonFields::number(const char* key) {
  return one<double>(key, &Json::is_number, "a number");
}

int64_t JsonFields::size(const char* key) {
  return one<int64_t>(key, is_size, "a whole number, 0 or more");
}

std::vector<std::string> JsonFields::texts(const char* key) {
  return many<std::string>(key, &Json::is_string, "texts");
}

std::vector<double> JsonFields::numbers(const char* key) {
  return many<double>(key, &Json::is_number, "numbers");
}

Dims JsonFields::sizes(const char* key) { return many<int64_t>(key, is_size, "sizes"); }

Dims JsonFields::integers(const char* key, int64_t least) {
  return integers_in(any(key), key, least);
}

std::vector<Dims> JsonFields::integer_lists(const char* key, int64_t least) {
  std::vector<Dims> lists;
  for (const Json& entry : list(key)) lists.push_back(integers_in(entry, key, least));
  return lists;
}

Dims JsonFields::integers_in(const Json& value, const char* key, int64_t least) const {
  const auto fits = [&](const Json& entry) {
    return entry.is_number_integer() && entry.get<double>() >= static_cast<double>(least) &&
           entry.get<double>() <= INT32_MAX;
  };
  if (!value.is_array() || value.empty() ||
      !std::ranges::all_of(value.get_ref<const Json::array_t&>(), fits)) {
    fail(where, "'{}' must have whole numbers from {} to {}", key, least, INT32_MAX);
  }
  return value.get<Dims>();
}

int JsonFields::choice(const char* key, std::span<const std::string_view> names) {
  const std::string given = text(key);
  const auto found = std::ranges::find(names, given);
  if (found == names.end())
    fail(where, "'{}' must be one of {}, got '{}'", key, fmt::join(names, ", "), given);
  return static_cast<int>(found - names.begin());
}

void JsonFields::finish() const {
  for (const auto& [key, value] : object_.get_ref<const Json::object_t&>()) {
    if (std::ranges::find(read_, key) == read_.end()) fail(where, "'{}' is unknown here", key);
  }
}

bool JsonFields::is_size(const Json& value) {
  return value.is_number_integer() && value.get<int64_t>() >= 0;
}

Json parse_json(std::string_view text) {
  constexpr int kMostLevels = 32;
  Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!is_shallow(value, kMostLevels)) return nullptr;
  return value;
}

}  // namespace skerry::nn
