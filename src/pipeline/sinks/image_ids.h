#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include <fmt/format.h>

#include "core/hash.h"
#include "core/log.h"

namespace foveal::pipeline {

/// Names the images in a file that covers a whole run. No two calls give the same name.
class ImageIds {
 public:
  /// `stem` while that is free, and otherwise `path`, with a number if it comes again.
  std::string take(const std::string& stem, const std::string& path) {
    if (is_new(stem)) return stem;
    std::size_t& repeats = repeats_[digest_of(path)];
    std::string id = path;
    while (!is_new(id)) id = fmt::format("{}#{}", path, ++repeats + 1);
    if (!std::exchange(told_, true)) {
      log(LogLevel::warning,
          "where images have the same stem, the later ones' image_id is a path: {}", id);
    }
    return id;
  }

 private:
  bool is_new(const std::string& id) { return ids_.insert(digest_of(id)).second; }

  /// The digests of the ids so far, and how often each path has come again.
  std::unordered_set<std::uint64_t> ids_;
  std::unordered_map<std::uint64_t, std::size_t> repeats_;
  bool told_ = false;
};

}  // namespace foveal::pipeline
