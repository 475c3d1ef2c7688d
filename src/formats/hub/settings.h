#pragma once

#include <filesystem>
#include <string>

namespace foveal {

/// The Hugging Face variables, with the meanings that huggingface_hub gives them.
struct HubSettings {
  /// Without a slash at its end.
  std::string endpoint;
  std::filesystem::path cache;
  /// Empty if none is to be sent.
  std::string token;
  /// The variable that forbids the network. Empty if none does.
  std::string offline;
  bool symlinks = true;
  long etag_timeout = 0;
  long download_timeout = 0;

  static HubSettings from_environment();
};

}  // namespace foveal
