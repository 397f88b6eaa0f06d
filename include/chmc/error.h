#pragma once

#include <stdexcept>

namespace chmc {

/// The job could not be done: a full disk, a lost connection. The tools exit with status 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The options or the input files are at fault. The tools exit with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

/// request_stop() was called, and the job has stopped at a safe point.
class Interrupted : public Error {
 public:
  Interrupted() : Error("interrupted") {}
};

}  // namespace chmc
