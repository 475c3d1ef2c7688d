#include "formats/hub/server.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"
#include "core/file.h"
#include "core/text.h"
#include "formats/hub/http.h"
#include "formats/hub/sha.h"

namespace foveal {
namespace {

constexpr int kRedirects = 10;

bool is_hex(const std::string& text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string url_escape(const std::string& path) {
  std::string escaped;
  for (const unsigned char c : path) {
    const bool plain = std::isalnum(c) != 0 || c == '/' || c == '.' || c == '-' || c == '_';
    escaped += plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return escaped;
}

/// The scheme, the host and the port.
std::string origin_of(const std::string& url) {
  return url.substr(0, url.find('/', url.find("//") + 2));
}

/// Storage, which a redirect names, is not the hub: it gets no token, and may refuse HEAD.
bool is_on_hub(const HubSettings& settings, const std::string& url) {
  const std::string origin = origin_of(url);
  return origin == origin_of(settings.endpoint) || origin == "https://huggingface.co" ||
         origin == "https://hf.co";
}

[[noreturn]] void fail_request(const HubSettings& settings, const std::string& url,
                               const HttpResponse& response) {
  const std::string shown = url.substr(0, url.find('?'));  // The query may hold a signature.
  if (response.status == 0) fail<IoError>("cannot download {}: {}", shown, response.failure);
  const char* advice = "try again later";
  if (response.status == 404) advice = "there is no such repository, revision or file";
  if (response.status == 401 || response.status == 403) {
    advice = settings.token.empty()
                 ? "check the name; a private or gated repository needs HF_TOKEN, without "
                   "HF_HUB_DISABLE_IMPLICIT_TOKEN"
                 : "check the name, and that your token (HF_TOKEN) may read the repository";
  }
  const std::string message =
      fmt::format("{} answers with status {}: {}", shown, response.status, advice);
  const std::string code = response.header("x-error-code");
  if (code == "EntryNotFound" || code == "RevisionNotFound") throw NotOnHub(message);
  if (response.status == 404) throw NotFound(message);
  throw IoError(message);
}

std::string plain_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_';
  };
  return etag.size() < 200 && std::ranges::all_of(etag, is_plain) ? etag : "";
}

/// A large file's ETag is its SHA-256, and a small one's is its id in Git. A mirror may have
/// others.
std::optional<Sha> checksum_for(const RemoteFile& file) {
  if (is_hex(file.etag, 64)) return Sha::sha256();
  if (!is_hex(file.etag, 40) || !file.size) return std::nullopt;
  Sha sha = Sha::sha1();
  sha.add(fmt::format("blob {}{}", *file.size, '\0'));
  return sha;
}

}  // namespace

bool is_commit(const std::string& text) { return is_hex(text, 40); }

RemoteFile ask_hub(const HubSettings& settings, const std::string& path, bool patient) {
  RemoteFile file{.url = settings.endpoint + "/" + url_escape(path)};
  // X-Linked-Etag describes the file itself, and outranks the ETag of any later answer.
  bool is_linked = false;
  for (int redirects = 0; redirects <= kRedirects; ++redirects) {
    const HttpRequest request{
        .url = file.url, .token = settings.token, .timeout_seconds = settings.etag_timeout};
    const HttpResponse response = patient ? http_fetch_patiently(request) : http_fetch(request);
    const bool redirected = response.status / 100 == 3 && !response.location.empty();
    if (response.status != 200 && !redirected) fail_request(settings, file.url, response);
    if (response.headers.contains("x-repo-commit")) file.commit = response.header("x-repo-commit");
    is_linked = is_linked || response.headers.contains("x-linked-etag");
    const std::string etag = response.header(is_linked ? "x-linked-etag" : "etag");
    if (!etag.empty()) file.etag = plain_etag(etag);
    file.size = leading_number<std::size_t>(response.header("x-linked-size"));
    if (!file.size && !redirected)
      file.size = leading_number<std::size_t>(response.header("content-length"));
    if (redirected) file.url = response.location;
    if (redirected && !(is_linked && file.size) && is_on_hub(settings, file.url)) continue;
    if (!is_commit(file.commit))
      fail<IoError>("the server's answer names no commit; check HF_ENDPOINT");
    return file;
  }
  fail<IoError>("the server redirects more than {} times; check HF_ENDPOINT", kRedirects);
}

void download(const HubSettings& settings, const RemoteFile& file,
              const std::filesystem::path& to) {
  AtomicFile output(to);
  std::optional<Sha> checksum = checksum_for(file);
  std::size_t size = 0;
  const auto receive = [&](std::string_view part) {
    size += part.size();
    if (size > file.size.value_or(size))
      fail<IoError>("the download has more than the {} bytes that the hub gave as its size",
                    *file.size);
    if (checksum) checksum->add(part);
    output.write(part);
  };
  const HttpResponse response =
      http_fetch_patiently({.url = file.url,
                            .token = is_on_hub(settings, file.url) ? settings.token : "",
                            .timeout_seconds = settings.download_timeout,
                            .receive = receive});
  if (response.status / 100 != 2) fail_request(settings, file.url, response);
  if (size != file.size.value_or(size) ||
      (checksum && std::move(*checksum).finish() != file.etag)) {
    fail<IoError>(
        "the download is damaged: it does not match the hub's size and checksum; try again");
  }
  output.commit();
}

}  // namespace foveal
