#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace foveal {

struct HttpRequest {
  std::string url;
  /// Sent as a bearer token, and never to another host that a redirect names.
  std::string token;
  /// The longest wait for a connection or for more bytes.
  long timeout_seconds = 10;
  /// Takes the body of a successful response. Without it, only the headers are asked for.
  std::function<void(std::string_view)> receive;
};

struct HttpResponse {
  long status = 0;
  /// By lower-case name, the first value along the redirects.
  std::map<std::string, std::string> headers;
};

/// Uses the system's libcurl, loaded on demand. Throws IoError unless a whole response arrives.
HttpResponse http_fetch(const HttpRequest& request);

/// libcurl's version and place. Throws IoError, saying how to get it, if it is missing.
std::string curl_summary();

}  // namespace foveal
