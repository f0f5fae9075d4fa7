// The tests of one back end, as a program for whoever writes a driver or a plug-in.
#include <gtest/gtest.h>

#include <cstdio>
#include <string>

#include "braze/device.h"

namespace {

/// A back end that cannot be used fails here, where the project's own tests would skip it.
std::string usable_backend(const std::string& given) {
  std::string name = given.find_first_of("./") != given.npos ? braze::load_plugin(given) : given;
  std::printf("Testing %s\n", braze::Device::open(name).description().c_str());
  return name;
}

/// Each pattern of the filter is for the part of a test's name before the back end's.
std::string for_backend(const std::string& filter, const std::string& backend) {
  std::string narrowed;
  for (const char c : (filter.starts_with('-') ? "*" : "") + filter) {
    narrowed += (c == ':' || c == '-' ? "/" + backend : "") + c;
  }
  return narrowed + "/" + backend;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 2 || arguments[1][0] == '-') {
    std::fprintf(stderr, "usage: %s PLUGIN.so|BACKEND [--gtest_filter=...]\n", arguments[0]);
    return 2;
  }
  const std::string name = usable_backend(arguments[1]);
  testing::InitGoogleTest(&count, arguments);

  GTEST_FLAG_SET(filter, for_backend(GTEST_FLAG_GET(filter), name));
  const int status = RUN_ALL_TESTS();
  return testing::UnitTest::GetInstance()->test_to_run_count() > 0 ? status : 1;
} catch (const braze::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
