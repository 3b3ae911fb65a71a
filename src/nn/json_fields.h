// Typed access to a JSON object from an untrusted file.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/check.h"
#include "skerry/base/dims.h"

namespace skerry::nn {

using Json = nlohmann::json;

/// Every error is a `ValueError` that starts with `where`.
class JsonFields {
 public:
  JsonFields(const Json& object, std::string place) : where(std::move(place)), object_(object) {
    if (!object.is_object()) fail(where, "it is not a JSON object");
  }

  bool has(const char* key) const { return object_.contains(key); }

  const Json& any(const char* key) {
    const auto found = object_.find(key);
    if (found == object_.end()) fail(where, "'{}' is missing", key);
    read_.emplace_back(key);
    return *found;
  }

  std::string text(const char* key) { return one<std::string>(key, &Json::is_string, "text"); }
  bool flag(const char* key) { return one<bool>(key, &Json::is_boolean, "true or false"); }
  double number(const char* key) { return one<double>(key, &Json::is_number, "a number"); }
  int64_t size(const char* key) { return one<int64_t>(key, is_size, "a whole number, 0 or more"); }

  std::vector<std::string> texts(const char* key) {
    return many<std::string>(key, &Json::is_string, "texts");
  }
  std::vector<double> numbers(const char* key) {
    return many<double>(key, &Json::is_number, "numbers");
  }
  Dims sizes(const char* key) { return many<int64_t>(key, is_size, "sizes"); }

  /// `count` whole numbers from `least` to `kMaxRows`.
  Dims integers(const char* key, size_t count, int64_t least) {
    return integers_in(any(key), key, count, least);
  }
  Dims integers_in(const Json& value, const char* key, size_t count, int64_t least) const {
    const auto fits = [&](const Json& entry) {
      return entry.is_number_integer() && entry.get<double>() >= static_cast<double>(least) &&
             entry.get<double>() <= INT32_MAX;
    };
    if (!value.is_array() || value.size() != count ||
        !std::ranges::all_of(value.get_ref<const Json::array_t&>(), fits)) {
      fail(where, "'{}' must have {} whole numbers from {} to {}", key, count, least, INT32_MAX);
    }
    return value.get<Dims>();
  }

  const Json& list(const char* key) {
    const Json& value = any(key);
    if (!value.is_array()) fail(where, "'{}' must be a list", key);
    return value;
  }

  /// The index of the field's text among `names`.
  int choice(const char* key, std::span<const std::string_view> names) {
    const std::string given = text(key);
    const auto found = std::ranges::find(names, given);
    if (found == names.end())
      fail(where, "'{}' must be one of {}, got '{}'", key, fmt::join(names, ", "), given);
    return static_cast<int>(found - names.begin());
  }

  /// Refuses a field that was not read, since leaving it out might change the result.
  void finish() const {
    for (const auto& [key, value] : object_.get_ref<const Json::object_t&>()) {
      if (std::ranges::find(read_, key) == read_.end()) fail(where, "'{}' is unknown here", key);
    }
  }

  static bool is_size(const Json& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() <= INT64_MAX;
  }

  std::string where;

 private:
  template <class T, class Test>
  T one(const char* key, Test test, std::string_view kind) {
    const Json& value = any(key);
    if (!std::invoke(test, value)) fail(where, "'{}' must be {}", key, kind);
    return value.get<T>();
  }

  template <class T, class Test>
  std::vector<T> many(const char* key, Test test, std::string_view kind) {
    const Json& value = any(key);
    if (!value.is_array() || !std::ranges::all_of(value.get_ref<const Json::array_t&>(), test))
      fail(where, "'{}' must be a list of {}", key, kind);
    return value.get<std::vector<T>>();
  }

  const Json& object_;
  std::vector<std::string_view> read_;
};

/// Gives a value that is no object if the text is not JSON.
inline Json parse_json(std::string_view text) {
  return Json::parse(text, nullptr, /*allow_exceptions=*/false);
}

}  // namespace skerry::nn
