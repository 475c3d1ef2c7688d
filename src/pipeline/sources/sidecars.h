#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace foveal::pipeline {

/// Learns which kinds of binary file in a folder are not videos. Asking FFmpeg takes a tenth of a
/// second, and a data set may have an .npy or .bin file beside every picture.
class Sidecars {
 public:
  /// Whether FFmpeg has refused enough files like this one.
  bool includes(const std::filesystem::path& path, std::string_view start) const {
    const auto found = kinds_.find(extension_of(path));
    if (found == kinds_.end() || found->second.has_video) return false;
    const std::set<std::string>& refused = found->second.refused;
    return refused.size() >= kMostTries || refused.contains(magic_of(start));
  }

  void record(const std::filesystem::path& path, std::string_view start, bool is_video) {
    Kind& kind = kinds_[extension_of(path)];
    kind.has_video = kind.has_video || is_video;
    if (!kind.has_video) kind.refused.insert(magic_of(start));
  }

 private:
  static constexpr std::size_t kMostTries = 3;

  struct Kind {
    bool has_video = false;
    /// The first bytes of the files that were refused.
    std::set<std::string> refused;
  };

  static std::string magic_of(std::string_view start) { return std::string(start.substr(0, 4)); }

  /// Numbered parts, such as ".001" and ".002", are one kind.
  static std::string extension_of(const std::filesystem::path& path) {
    std::string extension = path.extension();
    std::erase_if(extension, [](char letter) { return letter >= '0' && letter <= '9'; });
    return extension;
  }

  std::map<std::string, Kind> kinds_;
};

}  // namespace foveal::pipeline
