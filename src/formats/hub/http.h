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
  /// Takes the body of a successful response. Without it, only the headers are asked for, and no
  /// redirect is followed.
  std::function<void(std::string_view)> receive;
  /// How much of the body's start is not wanted.
  std::size_t offset = 0;
};

struct HttpResponse {
  /// 0 unless a whole response arrived.
  long status = 0;
  /// Why none did.
  std::string failure;
  /// The connection was lost or fell silent, so another try may do better.
  bool broke_off = false;
  /// By lower-case name, the last value along the redirects.
  std::map<std::string, std::string> headers;
  /// Where a redirect that was not followed leads, as a whole URL.
  std::string location;

  /// Empty if there is none.
  std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

/// Uses the system's libcurl, loaded on demand.
HttpResponse http_fetch(const HttpRequest& request);

/// Tries again, five times in a row at most, while the server is busy or the transfer breaks, and
/// goes on from the last byte received. It waits as long as the server asks.
HttpResponse http_fetch_patiently(HttpRequest request);

/// libcurl's version and place. Throws IoError, saying how to get it, if it is missing.
std::string curl_summary();

}  // namespace foveal
