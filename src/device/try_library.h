#pragma once

#include "braze/error.h"
#include "device/driver.h"

namespace braze::device {

/// `describe` gives the library's file and version, or throws if it is missing.
template <typename Describe>
LibraryReport try_library(const char* name, Describe describe) {
  try {
    return {name, true, describe()};
  } catch (const Error& error) {
    return {name, false, error.what()};
  }
}

}  // namespace braze::device
