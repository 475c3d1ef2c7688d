#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace foveal {

/// A running SHA-1 or SHA-256, by the system's libcrypto. Throws IoError if that is missing.
class Sha {
 public:
  static Sha sha1() { return Sha("EVP_sha1"); }
  static Sha sha256() { return Sha("EVP_sha256"); }

  void add(std::string_view bytes);
  /// In lower-case hex digits.
  std::string finish() &&;

 private:
  explicit Sha(const char* algorithm);

  std::shared_ptr<void> context_;
};

}  // namespace foveal
