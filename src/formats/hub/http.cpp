#include "formats/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <exception>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "core/environment.h"
#include "core/error.h"
#include "core/library.h"
#include "core/log.h"
#include "core/text.h"
#include "foveal/version.h"

// Newer headers wrap these in type-checking macros.
#undef curl_easy_setopt
#undef curl_easy_getinfo

namespace foveal {
namespace {

constexpr long kPartial = 206;
constexpr std::array kBusy{408L, 429L, 500L, 502L, 503L, 504L};
constexpr std::array kBreaks{CURLE_PARTIAL_FILE, CURLE_OPERATION_TIMEDOUT, CURLE_GOT_NOTHING,
                             CURLE_SEND_ERROR,   CURLE_RECV_ERROR,         CURLE_HTTP2,
                             CURLE_HTTP2_STREAM};
constexpr int kRetries = 5;
/// Twice the period of the hub's rate limits, in seconds.
constexpr long kLongestPause = 600;

Library open_curl() {
  try {
    return Library::open_first({"libcurl.so.4", "libcurl-gnutls.so.4"});
  } catch (const DeviceError&) {
    fail<IoError>(
        "downloading needs libcurl: install it (libcurl4 on Debian and Ubuntu), or pass a "
        "file that you downloaded");
  }
}

struct Curl {
  Library library = open_curl();
  FOVEAL_IMPORT(curl_global_init);
  FOVEAL_IMPORT(curl_easy_init);
  FOVEAL_IMPORT(curl_easy_setopt);
  FOVEAL_IMPORT(curl_easy_perform);
  FOVEAL_IMPORT(curl_easy_getinfo);
  FOVEAL_IMPORT(curl_easy_strerror);
  FOVEAL_IMPORT(curl_easy_cleanup);
  CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
};

struct Transfer {
  const HttpRequest& request;
  std::function<long()> status;
  /// A server that ignores a range sends these bytes again.
  std::size_t unwanted = request.offset;
  HttpResponse response;
  /// Exceptions must not cross libcurl's frames.
  std::exception_ptr failure;
};

std::size_t on_header(char* data, std::size_t /*one*/, std::size_t count, void* opaque) {
  const std::string_view line(data, count);
  const std::size_t colon = line.find(':');
  const std::size_t first = line.find_first_not_of(": \t\r\n", colon);
  if (first == std::string_view::npos) return count;
  static_cast<Transfer*>(opaque)->response.headers.insert_or_assign(
      ascii_lower(line.substr(0, colon)),
      line.substr(first, line.find_last_not_of(" \t\r\n") + 1 - first));
  return count;
}

std::size_t on_body(char* data, std::size_t /*one*/, std::size_t count, void* opaque) {
  auto& transfer = *static_cast<Transfer*>(opaque);
  try {
    const std::size_t skipped =
        transfer.status() == kPartial ? 0 : std::min(count, transfer.unwanted);
    transfer.unwanted -= skipped;
    transfer.request.receive({data + skipped, count - skipped});
    return count;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

/// In seconds, from `RateLimit: "api";r=0;t=55` or `Retry-After: 55`.
std::optional<long> asked_pause(const HttpResponse& response) {
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  constexpr std::string_view kNoneLeft = ";r=0;t=";
  const std::size_t at = limit.find(kNoneLeft);
  return leading_number<long>(at == std::string::npos ? response.header("retry-after")
                                                      : limit.substr(at + kNoneLeft.size()));
}

}  // namespace

std::string curl_summary() {
  const Library library = open_curl();
  const std::string versions = library.get<decltype(curl_version)>("curl_version")();
  return fmt::format("{}, {}", versions.substr(0, versions.find(' ')), library.path().string());
}

HttpResponse http_fetch(const HttpRequest& request) {
  static const Curl curl;
  const auto check = [](CURLcode code) {
    if (code != CURLE_OK) fail<IoError>("libcurl: {}", curl.curl_easy_strerror(code));
  };
  check(curl.started);
  Transfer transfer{request};
  std::array<char, CURL_ERROR_SIZE> reason{};
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl.curl_easy_init(),
                                                      curl.curl_easy_cleanup);
  if (!handle) check(CURLE_FAILED_INIT);
  const auto set = [&](CURLoption option, auto value) {
    check(curl.curl_easy_setopt(handle.get(), option, value));
  };

  transfer.status = [&] {
    long status = 0;
    check(curl.curl_easy_getinfo(handle.get(), CURLINFO_RESPONSE_CODE, &status));
    return status;
  };

  if (!request.url.starts_with("https://") && !request.url.starts_with("http://")) {
    fail<IoError>("{} is not an http or https address", request.url);
  }
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_USERAGENT, fmt::format("foveal/{}", version()).c_str());
  set(CURLOPT_ERRORBUFFER, reason.data());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_FAILONERROR, 1L);
  set(CURLOPT_FOLLOWLOCATION, request.receive ? 1L : 0L);
  set(CURLOPT_MAXREDIRS, 10L);
  set(CURLOPT_CONNECTTIMEOUT, request.timeout_seconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, request.timeout_seconds);
  set(CURLOPT_HEADERFUNCTION, &on_header);
  set(CURLOPT_HEADERDATA, &transfer);
  set(CURLOPT_WRITEFUNCTION, &on_body);
  set(CURLOPT_WRITEDATA, &transfer);
  if (!request.receive) {
    set(CURLOPT_NOBODY, 1L);
    set(CURLOPT_TIMEOUT, request.timeout_seconds);
  }
  if (request.offset > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.offset).c_str());
  if (!request.token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (const auto bundle = environment(variable)) set(CURLOPT_CAINFO, bundle->c_str());
  }

  const CURLcode code = curl.curl_easy_perform(handle.get());
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  HttpResponse& response = transfer.response;
  if (code == CURLE_OK || code == CURLE_HTTP_RETURNED_ERROR) {
    response.status = transfer.status();
  } else {
    response.failure = reason[0] != '\0' ? reason.data() : curl.curl_easy_strerror(code);
    response.broke_off = std::ranges::count(kBreaks, code) > 0;
  }
  const char* location = nullptr;
  check(curl.curl_easy_getinfo(handle.get(), CURLINFO_REDIRECT_URL, &location));
  if (location != nullptr) response.location = location;
  return std::move(response);
}

HttpResponse http_fetch_patiently(HttpRequest request) {
  std::size_t received = request.offset;
  if (request.receive) {
    request.receive = [&received, receive = request.receive](std::string_view part) {
      receive(part);
      received += part.size();
    };
  }
  for (int failures = 0;; ++failures) {
    HttpResponse response = http_fetch(request);
    if (std::exchange(request.offset, received) < received) failures = 0;
    const bool is_busy = std::ranges::count(kBusy, response.status) > 0;
    if (failures == kRetries || !(is_busy || response.broke_off)) return response;
    const long seconds = asked_pause(response).value_or(is_busy ? std::min(1L << failures, 8L) : 1);
    if (seconds > kLongestPause) return response;
    log(LogLevel::warning, "{}; trying again in {} s",
        is_busy ? fmt::format("the server answers with status {}", response.status)
                : response.failure,
        seconds);
    std::this_thread::sleep_for(std::chrono::seconds(seconds));
  }
}

}  // namespace foveal
