#include "formats/hub/sha.h"

#include <array>
#include <span>

#include "core/error.h"
#include "core/library.h"

namespace foveal {
namespace {

const Library& libcrypto() {
  try {
    static const Library library = Library::open_first({"libcrypto.so.3", "libcrypto.so.1.1"});
    return library;
  } catch (const DeviceError&) {
    fail<IoError>(
        "checking a download needs OpenSSL's libcrypto: install it (libssl3 on Debian and Ubuntu), "
        "or pass a file that you downloaded");
  }
}

/// Calls one of the EVP functions that return 1 for success. Their structs are opaque.
template <class... Arguments>
void call_evp(const char* name, Arguments... arguments) {
  if (libcrypto().get<int(Arguments...)>(name)(arguments...) != 1)
    fail<IoError>("libcrypto: {} failed", name);
}

}  // namespace

Sha::Sha(const char* algorithm)
    : context_(libcrypto().get<void*()>("EVP_MD_CTX_new")(),
               libcrypto().get<void(void*)>("EVP_MD_CTX_free")) {
  if (!context_) throw std::bad_alloc();
  call_evp("EVP_DigestInit", context_.get(), libcrypto().get<const void*()>(algorithm)());
}

void Sha::add(std::string_view bytes) {
  call_evp("EVP_DigestUpdate", context_.get(), bytes.data(), bytes.size());
}

std::string Sha::finish() && {
  std::array<unsigned char, 64> digest{};
  unsigned size = 0;
  call_evp("EVP_DigestFinal", context_.get(), digest.data(), &size);
  return fmt::format("{:02x}", fmt::join(std::span(digest).first(size), ""));
}

}  // namespace foveal
