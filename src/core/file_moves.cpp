#include "core/file_moves.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <string>

#include "core/error.h"
#include "core/file.h"

namespace foveal {

void move_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) fail_io(to, "replace");
}

void copy_whole(const std::filesystem::path& from, const std::filesystem::path& to) {
  std::ifstream original(from, std::ios::binary);
  AtomicFile copy(to);
  for (std::string piece(1 << 20, '\0'); original;) {
    original.read(piece.data(), std::ssize(piece));
    copy.write({piece.data(), static_cast<std::size_t>(original.gcount())});
  }
  if (!original.eof()) fail_io(from, "read");
  copy.commit();
}

void remove_file(const std::filesystem::path& path) {
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) fail_io(path, "remove");
}

void create_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail<IoError>("{}: cannot create the folder: {}", path.string(), error.message());
}

bool is_taken(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

}  // namespace foveal
