#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

/// These hashes find accidents, not forgeries.
namespace foveal {

/// XXH3-128 as 32 hex digits.
std::string content_hash(std::string_view bytes);

/// XXH3-64.
std::uint64_t digest_of(std::string_view bytes);

/// digest_of() a file of any size. Nothing if it is not a regular file, or cannot be read.
std::optional<std::uint64_t> file_digest(const std::filesystem::path& path);

}  // namespace foveal
