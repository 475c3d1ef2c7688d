#include "engine/hub.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <vector>

#include "core/environment.h"
#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/log.h"
#include "engine/http.h"
#include "engine/syntax.h"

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

bool is_commit(const std::string& text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string url_escape(const std::string& path) {
  std::string escaped;
  for (const unsigned char c : path) {
    const bool plain = std::isalnum(c) != 0 || c == '/' || c == '.' || c == '-' || c == '_';
    escaped += plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return escaped;
}

/// Empty if the file cannot be read.
std::string first_word(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

void create_parent(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) fail<IoError>("{}: cannot create: {}", path.parent_path().string(), error.message());
}

fs::path hub_home() {
  if (const auto home = environment("HF_HOME")) return *home;
  if (const auto cache = environment("XDG_CACHE_HOME")) return fs::path(*cache) / "huggingface";
  return fs::path(environment("HOME").value_or(".")) / ".cache/huggingface";
}

bool offline() {
  std::string value = environment("HF_HUB_OFFLINE").value_or("");
  for (char& c : value) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

/// The files that an ONNX model keeps its weights in, found by their encoding.
std::vector<std::string> external_files(std::string_view onnx) {
  // A StringStringEntryProto with the key "location", up to the length of its value.
  constexpr std::string_view kEntry = "\x0a\x08location\x12";
  std::vector<std::string> files;
  for (std::size_t at = onnx.find(kEntry); at != std::string_view::npos;
       at = onnx.find(kEntry, at)) {
    at += kEntry.size();
    if (onnx.size() - at < 2) break;
    std::size_t length = static_cast<unsigned char>(onnx[at++]);
    if (length >= 128) length += (static_cast<unsigned char>(onnx[at++]) - 1U) * std::size_t{128};
    files.emplace_back(onnx.substr(at, std::min<std::size_t>(length, 4096)));
  }
  std::ranges::sort(files);
  files.erase(std::unique(files.begin(), files.end()), files.end());
  return files;
}

/// One repository, cached in the layout that the hub's own client uses.
class Repository {
 public:
  Repository(const std::string& owner, const std::string& name)
      : id_(owner + "/" + name),
        folder_(fs::path(environment("HF_HUB_CACHE").value_or(hub_home() / "hub")) /
                fmt::format("models--{}--{}", owner, name)) {}

  fs::path fetch(const std::string& revision, const std::string& file) const {
    const fs::path ref = folder_ / "refs" / revision;
    const std::string known = is_commit(revision) ? revision : first_word(ref);
    const bool cached = is_commit(known) && is_file(snapshot(known) / file);
    if (cached && (offline() || known == revision)) return snapshot(known) / file;
    if (offline()) fail<IoError>("it is not in {}, and HF_HUB_OFFLINE is set", folder_.string());

    std::string commit;
    try {
      commit = ask(revision, file, "HF_HUB_ETAG_TIMEOUT").headers["x-repo-commit"];
      if (!is_commit(commit))
        fail<IoError>("the server's answer names no commit; check HF_ENDPOINT");
    } catch (const IoError& error) {
      if (!cached) throw;
      log(LogLevel::warning, "using the cached {}/{}: {}", id_, file, error.what());
      return snapshot(known) / file;
    }
    if (!is_file(snapshot(commit) / file)) download_model(commit, file);
    if (commit != known) {
      create_parent(ref);
      write_file(ref, commit);
    }
    return snapshot(commit) / file;
  }

 private:
  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  HttpResponse ask(const std::string& revision, const std::string& file, const char* timeout,
                   std::function<void(std::string_view)> receive = {}) const {
    std::string endpoint = environment("HF_ENDPOINT").value_or("https://huggingface.co");
    if (endpoint.ends_with('/')) endpoint.pop_back();
    const double seconds = with_context(
        timeout, [&] { return parse_number<double>(environment(timeout).value_or("10")); });
    const std::string url =
        endpoint + url_escape(fmt::format("/{}/resolve/{}/{}", id_, revision, file));
    HttpResponse response =
        http_fetch({url, environment("HF_TOKEN").value_or(first_word(hub_home() / "token")),
                    static_cast<long>(std::clamp(seconds, 1.0, 86400.0)), std::move(receive)});
    if (response.status == 200) return response;
    const char* advice = "try again later";
    if (response.status == 404) advice = "there is no such repository, revision or file";
    if (response.status == 401 || response.status == 403) {
      advice = "check the name, and set HF_TOKEN if the repository is private or gated";
    }
    fail<IoError>("{} answers with status {}: {}", url, response.status, advice);
  }

  /// The model appears last, so that its presence vouches for its external data.
  void download_model(const std::string& commit, const std::string& file) const {
    log(LogLevel::info, "downloading {}/{}", id_, file);
    std::string bytes;
    ask(commit, file, "HF_HUB_DOWNLOAD_TIMEOUT", [&](std::string_view part) {
      if (bytes.append(part).size() > limits::kModelBytes) fail("the file is past 2 GiB");
    });
    create_parent(snapshot(commit) / file);
    for (const std::string& location : external_files(bytes)) {
      const std::string data = (fs::path(file).parent_path() / location).lexically_normal();
      if (!is_inner_path(data) || is_file(snapshot(commit) / data)) continue;
      create_parent(snapshot(commit) / data);
      AtomicFile output(snapshot(commit) / data);
      ask(commit, data, "HF_HUB_DOWNLOAD_TIMEOUT",
          [&](std::string_view part) { output.write(part); });
      output.commit();
    }
    write_file(snapshot(commit) / file, bytes);
  }

  std::string id_;
  fs::path folder_;
};

}  // namespace

fs::path fetch_from_hub(const std::string& name) {
  return with_context(name, [&] {
    const std::string path = name.substr(name.find(':') + 1);
    const std::size_t first = path.find('/');
    const std::size_t second = path.find('/', first + 1);
    const std::string repository = path.substr(first + 1, second - first - 1);
    const std::size_t at = repository.find('@');
    const std::string revision = at == std::string::npos ? "main" : repository.substr(at + 1);
    if (second == std::string::npos || !is_inner_path(path) || !is_inner_path(revision)) {
      fail("expected hf:owner/repo/file.onnx or hf:owner/repo@revision/file.onnx");
    }
    return Repository(path.substr(0, first), repository.substr(0, at))
        .fetch(revision, path.substr(second + 1));
  });
}

}  // namespace foveal
