#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "core/environment.h"
#include "core/error.h"
#include "core/file.h"

namespace foveal::test {

inline std::filesystem::path corpus(const std::filesystem::path& relative = {}) {
  return std::filesystem::path(environment("FOVEAL_CORPUS").value_or("../shared/corpus")) /
         relative;
}

/// A new folder that is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "foveal-test-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) fail_io(pattern, "create");
    path_ = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// `EXPECT_THAT([&] { ... }, Fails("cut short"))`.
template <class E = InvalidInput>
auto Fails(const std::string& part) {
  return testing::ThrowsMessage<E>(testing::HasSubstr(part));
}

}  // namespace foveal::test

#define FOVEAL_REQUIRE_CORPUS()                           \
  if (!std::filesystem::exists(::foveal::test::corpus())) \
  GTEST_SKIP() << "no corpus at " << ::foveal::test::corpus() << "; set FOVEAL_CORPUS"
