// GoogleTest's main, but in CI a skip fails unless tests/allowed_skips.txt lists it.
#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <string>
#include <string_view>

namespace {

bool is_allowed(std::string_view message) {
  std::ifstream list(SKERRY_ALLOWED_SKIPS);
  for (std::string line; std::getline(list, line);) {
    if (!line.starts_with('#') && message.find(line.substr(0, line.find(" #"))) != message.npos)
      return true;
  }
  return false;
}

class SkipCheck : public testing::EmptyTestEventListener {
 public:
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.skipped() || is_allowed(result.message())) return;
    std::cout << result << "That skip is not in tests/allowed_skips.txt\n";
    has_failed = true;
  }

  bool has_failed = false;
};

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  auto* skips = new SkipCheck;
  testing::UnitTest::GetInstance()->listeners().Append(skips);  // It takes ownership.
  return RUN_ALL_TESTS() != 0 || (skips->has_failed && std::getenv("CI") != nullptr) ? 1 : 0;
}
