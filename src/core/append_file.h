#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>

#include "core/descriptor.h"

namespace foveal {

/// A file that grows by whole records. If a write fails, what it began is taken back.
class AppendFile {
 public:
  explicit AppendFile(std::filesystem::path path);

  void append(std::string_view bytes);
  void truncate(std::size_t size);
  void sync();

 private:
  std::filesystem::path path_;
  Descriptor file_;
  std::size_t size_ = 0;
};

}  // namespace foveal
