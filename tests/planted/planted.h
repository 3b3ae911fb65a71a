// Switches on the one planted fault that SKERRY_PLANTED_FAULT numbers.
#pragma once

#include <cstdlib>

inline bool is_planted(int fault) {
  static const char* const kChosen = std::getenv("SKERRY_PLANTED_FAULT");
  static const int kNumber = kChosen != nullptr ? std::atoi(kChosen) : -1;
  return fault == kNumber;
}
