#include "engine/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <exception>
#include <memory>

#include "core/environment.h"
#include "core/error.h"
#include "core/library.h"
#include "foveal/version.h"

// Newer headers wrap these in type-checking macros.
#undef curl_easy_setopt
#undef curl_easy_getinfo

namespace foveal {
namespace {

Library open_curl() {
  for (const char* name : {"libcurl.so.4", "libcurl-gnutls.so.4"}) {
    try {
      return Library::open(name);
    } catch (const DeviceError&) {
      continue;
    }
  }
  fail<IoError>(
      "downloading needs libcurl: install it (libcurl4 on Debian and Ubuntu), or pass a "
      "file that you downloaded");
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
  HttpResponse response;
  /// Exceptions must not cross libcurl's frames.
  std::exception_ptr failure;
};

std::size_t on_header(char* data, std::size_t /*one*/, std::size_t count, void* opaque) {
  const std::string_view line(data, count);
  const std::size_t colon = line.find(':');
  const std::size_t first = line.find_first_not_of(": \t\r\n", colon);
  if (first == std::string_view::npos) return count;
  std::string name(line.substr(0, colon));
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  static_cast<Transfer*>(opaque)->response.headers.emplace(
      name, line.substr(first, line.find_last_not_of(" \t\r\n") + 1 - first));
  return count;
}

std::size_t on_body(char* data, std::size_t /*one*/, std::size_t count, void* opaque) {
  auto& transfer = *static_cast<Transfer*>(opaque);
  try {
    transfer.request.receive({data, count});
    return count;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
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

  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_USERAGENT, fmt::format("foveal/{}", version()).c_str());
  set(CURLOPT_ERRORBUFFER, reason.data());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_FAILONERROR, 1L);
  set(CURLOPT_FOLLOWLOCATION, 1L);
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
  if (!request.token.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
  }
  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    if (const auto bundle = environment(variable)) set(CURLOPT_CAINFO, bundle->c_str());
  }

  const CURLcode code = curl.curl_easy_perform(handle.get());
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK && code != CURLE_HTTP_RETURNED_ERROR) {
    fail<IoError>("cannot download {}: {}", request.url,
                  reason[0] != '\0' ? reason.data() : curl.curl_easy_strerror(code));
  }
  check(curl.curl_easy_getinfo(handle.get(), CURLINFO_RESPONSE_CODE, &transfer.response.status));
  return std::move(transfer.response);
}

}  // namespace foveal
