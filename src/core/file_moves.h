#pragma once

#include <filesystem>

/// Operations on whole files, whose errors are IoError and name the file.
namespace foveal {

/// Atomic. Replaces `to`.
void move_file(const std::filesystem::path& from, const std::filesystem::path& to);
/// `to` appears whole or not at all.
void copy_whole(const std::filesystem::path& from, const std::filesystem::path& to);
/// A file that is already gone is no error.
void remove_file(const std::filesystem::path& path);
/// With its parents.
void create_folder(const std::filesystem::path& path);

/// Whether anything has this name, even a link that leads nowhere.
bool is_taken(const std::filesystem::path& path);

}  // namespace foveal
