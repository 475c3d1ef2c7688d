#include "formats/hub/hub.h"

#include <algorithm>
#include <fstream>

#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/log.h"
#include "formats/engine_file.h"
#include "formats/external_data.h"
#include "formats/hub/server.h"
#include "formats/model_file.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;

/// A path that stays inside the folder that it is joined to.
bool is_inner_path(const std::string& path) {
  const std::string wrapped = "/" + path + "/";
  return std::ranges::none_of(path, [](unsigned char c) { return c < ' '; }) &&
         std::ranges::none_of(std::initializer_list<const char*>{"//", "/./", "/../"},
                              [&](const char* bad) { return wrapped.find(bad) != wrapped.npos; });
}

/// Empty if the file cannot be read.
std::string first_word(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

/// One repository, cached in the layout that the hub's own client uses: a file's bytes lie in
/// blobs/ETAG, snapshots/COMMIT/FILE is a link to them, and refs/REVISION holds a commit.
class Repository {
 public:
  Repository(const std::string& owner, const std::string& name)
      : id_(owner + "/" + name),
        folder_(settings_.cache / fmt::format("models--{}--{}", owner, name)) {}

  fs::path fetch(const std::string& revision, const std::string& file) const {
    const fs::path ref = folder_ / "refs" / revision;
    const std::string known = is_commit(revision) ? revision : first_word(ref);
    const bool cached = is_commit(known) && is_file(snapshot(known) / file);
    std::string commit = known;
    if (!cached || (known != revision && settings_.offline.empty())) {
      if (const auto remote = ask_unless_cache_serves(revision, file, cached)) {
        if (remote->size > kEngineFileBytes)
          fail("the file is past the limit of {} GiB", kEngineFileBytes >> 30);
        commit = remote->commit;
        store(*remote, commit, file);
      }
    }
    fetch_external_data(commit, file);
    // Last, so that the commit that it named before still serves if a download fails.
    if (commit != known) remember(ref, commit);
    return snapshot(commit) / file;
  }

  std::optional<fs::path> fetch_beside(const fs::path& model, const fs::path& relative) const {
    const std::string commit = *model.lexically_relative(folder_ / "snapshots").begin();
    const std::string file =
        (model.lexically_relative(snapshot(commit)).parent_path() / relative).lexically_normal();
    if (!is_inner_path(file)) return std::nullopt;
    if (is_file(snapshot(commit) / file)) return snapshot(commit) / file;
    const fs::path absent = folder_ / ".no_exist" / commit / file;
    if (is_file(absent)) return std::nullopt;
    if (!settings_.offline.empty()) {
      log(LogLevel::warning, "going on without {}/{}, which is not in the cache", id_, file);
      return std::nullopt;
    }
    try {
      const RemoteFile remote = ask(commit, file);
      if (remote.size > limits::kMetadataBytes)
        fail("{} is past the limit of {} MiB", file, limits::kMetadataBytes >> 20);
      store(remote, commit, file);
      return snapshot(commit) / file;
    } catch (const NotFound&) {
      remember(absent, "");
      return std::nullopt;
    } catch (const IoError& error) {
      fail<IoError>("{}; {} may say how to feed the model, but HF_HUB_OFFLINE=1 goes on without it",
                    error.what(), file);
    }
  }

 private:
  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  RemoteFile ask(const std::string& revision, const std::string& file, bool patient = true) const {
    if (!settings_.offline.empty()) {
      fail<IoError>("{} is not in {}, and {} is set", file, folder_.string(), settings_.offline);
    }
    return ask_hub(settings_, fmt::format("{}/resolve/{}/{}", id_, revision, file), patient);
  }

  std::optional<RemoteFile> ask_unless_cache_serves(const std::string& revision,
                                                    const std::string& file, bool cached) const {
    try {
      return ask(revision, file, !cached);
    } catch (const NotOnHub&) {
      throw;
    } catch (const IoError& error) {
      if (!cached) throw;
      log(LogLevel::warning, "using the cached {}/{}: {}", id_, file, error.what());
      return std::nullopt;
    }
  }

  void fetch_external_data(const std::string& commit, const std::string& model) const {
    if (is_engine_file(snapshot(commit) / model)) return;
    for (const std::string& location :
         external_files(read_file(snapshot(commit) / model, limits::kModelBytes))) {
      // Importing refuses any other.
      const std::string inner = fs::path(location).lexically_normal();
      const std::string file = fs::path(model).parent_path() / inner;
      if (!is_inner_path(inner) || is_file(snapshot(commit) / file)) continue;
      store(ask(commit, file), commit, file);
    }
  }

  void store(const RemoteFile& remote, const std::string& commit, const std::string& file) const {
    const fs::path link = snapshot(commit) / file;
    if (is_file(link)) return;
    const fs::path blob = folder_ / "blobs" / remote.etag;
    const auto download_to = [&](const fs::path& path) {
      log(LogLevel::info, "downloading {}/{}", id_, file);
      create_folder(path.parent_path());
      with_context(file, [&] { download(settings_, remote, path); });
    };
    if (!settings_.symlinks || remote.etag.empty()) return download_to(link);
    if (!is_file(blob)) download_to(blob);
    create_folder(link.parent_path());
    std::error_code error;
    if (!is_file(link)) fs::remove(link, error);  // A link whose blob has gone.
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
    // The file system may have no links, and then no other snapshot shares the blob.
    if (error == std::errc::operation_not_permitted || error == std::errc::not_supported)
      fs::rename(blob, link, error);
    if (!is_file(link)) fail<IoError>("{}: cannot create: {}", link.string(), error.message());
  }

  /// A cache that cannot be written to still serves what it holds.
  static void remember(const fs::path& path, const std::string& text) {
    try {
      create_folder(path.parent_path());
      write_file(path, text);
    } catch (const IoError& error) {
      log(LogLevel::warning, "{}", error.what());
    }
  }

  HubSettings settings_ = HubSettings::from_environment();
  std::string id_;
  fs::path folder_;
};

struct HubName {
  explicit HubName(const std::string& name) {
    const std::string path = name.substr(name.find(':') + 1);
    const std::size_t first = path.find('/');
    const std::size_t second = path.find('/', first + 1);
    const std::string middle = path.substr(first + 1, second - first - 1);
    const std::size_t at = middle.find('@');
    revision = at == std::string::npos ? "main" : middle.substr(at + 1);
    if (second == std::string::npos || !is_inner_path(path) || !is_inner_path(revision)) {
      fail("expected hf:owner/repo/file.onnx or hf:owner/repo@revision/file.onnx");
    }
    owner = path.substr(0, first);
    repository = middle.substr(0, at);
    file = path.substr(second + 1);
  }

  std::string owner;
  std::string repository;
  std::string revision;
  std::string file;
};

}  // namespace

fs::path fetch_from_hub(const std::string& name) {
  return with_context(name, [&] {
    const HubName parts(name);
    return Repository(parts.owner, parts.repository).fetch(parts.revision, parts.file);
  });
}

std::optional<fs::path> fetch_beside(const std::string& name, const fs::path& model,
                                     const fs::path& relative) {
  const HubName parts(name);
  return Repository(parts.owner, parts.repository).fetch_beside(model, relative);
}

}  // namespace foveal
