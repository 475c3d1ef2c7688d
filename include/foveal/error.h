#pragma once

#include <stdexcept>

#pragma GCC visibility push(default)

namespace foveal {

/// Every failure that foveal reports. The message is one line that names the input and the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A model, image, tensor or option is wrong, damaged or past a documented limit.
class InvalidInput : public Error {
 public:
  using Error::Error;
};

/// The input is valid, but foveal cannot run it as asked.
class Unsupported : public Error {
 public:
  using Error::Error;
};

/// A file cannot be read, written or downloaded.
class IoError : public Error {
 public:
  using Error::Error;
};

/// A device or one of its libraries is missing, out of memory, or failed.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// A computation overflowed or gave NaN, so its result cannot be trusted.
class NumericError : public Error {
 public:
  using Error::Error;
};

}  // namespace foveal

#pragma GCC visibility pop
