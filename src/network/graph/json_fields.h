// Typed access to a JSON object from an untrusted file.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "skerry/base/dims.h"

namespace skerry::nn {

using Json = nlohmann::json;

/// Every error is a `ValueError` that starts with `where`.
class JsonFields {
 public:
  JsonFields(const Json& object, std::string place);

  bool has(const char* key) const;
  const Json& any(const char* key);
  const Json& list(const char* key);

  std::string text(const char* key);
  bool flag(const char* key);
  double number(const char* key);
  int64_t size(const char* key);

  std::vector<std::string> texts(const char* key);
  std::vector<double> numbers(const char* key);
  Dims sizes(const char* key);

  /// Whole numbers from `least` to `kMaxRows`, and lists of such.
  Dims integers(const char* key, int64_t least);
  std::vector<Dims> integer_lists(const char* key, int64_t least);

  /// The index of the field's text among `names`.
  int choice(const char* key, std::span<const std::string_view> names);

  /// Refuses a field that was not read, since leaving it out might change the result.
  void finish() const;

  static bool is_size(const Json& value);

  std::string where;

 private:
  template <class T, class Test>
  T one(const char* key, Test test, std::string_view kind);

  template <class T, class Test>
  std::vector<T> many(const char* key, Test test, std::string_view kind);

  Dims integers_in(const Json& value, const char* key, int64_t least) const;

  const Json& object_;
  std::vector<std::string_view> read_;
};

/// Gives a value that is no object if the text is not JSON, or is nested beyond any use.
Json parse_json(std::string_view text);

}  // namespace skerry::nn
