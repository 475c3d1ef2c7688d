#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

#include "formats/hub/settings.h"
#include "foveal/error.h"

/// Requests to the Hugging Face hub, or to a mirror of it.
namespace foveal {

/// What the hub says of a file.
struct RemoteFile {
  std::string commit;
  /// Fit to be a file name. Empty if the server gives none that is.
  std::string etag;
  std::optional<std::size_t> size;
  /// Where its bytes are.
  std::string url;
};

/// Status 404, which a mirror may give without saying what is missing.
class NotFound : public IoError {
 public:
  using IoError::IoError;
};

/// The hub says that the repository has no such revision or file.
class NotOnHub : public NotFound {
 public:
  using NotFound::NotFound;
};

bool is_commit(const std::string& text);

/// `path` is "owner/repo/resolve/revision/file". Only a `patient` request waits for a busy server.
RemoteFile ask_hub(const HubSettings& settings, const std::string& path, bool patient);

/// The file appears at `to` only if it has the size and the checksum that the hub gave.
void download(const HubSettings& settings, const RemoteFile& file, const std::filesystem::path& to);

}  // namespace foveal
