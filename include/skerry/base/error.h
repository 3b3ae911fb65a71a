// Errors. Each message starts with the operation, then names the argument and the value received.
#pragma once

#include <stdexcept>

#include "skerry/base/api.h"

namespace skerry {

/// The base of everything that Skerry throws.
class SKERRY_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument has the wrong shape, value or device.
class SKERRY_API ValueError : public Error {
 public:
  using Error::Error;
};

/// An argument has a dtype that the operation does not take.
class SKERRY_API TypeError : public Error {
 public:
  using Error::Error;
};

/// An index or a coordinate is out of range.
class SKERRY_API IndexError : public Error {
 public:
  using Error::Error;
};

/// An allocation failed. The device stays usable.
class SKERRY_API MemoryError : public Error {
 public:
  using Error::Error;
};

/// A device, its driver or a vendor's library failed or is absent. `RuntimeError` in Python.
class SKERRY_API DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace skerry
