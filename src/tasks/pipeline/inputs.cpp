#include "tasks/pipeline/inputs.h"

#include <glob.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <mutex>
#include <span>
#include <utility>

#include "core/descriptor.h"
#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/scope_exit.h"
#include "core/text.h"
#include "media/codecs.h"

namespace foveal::pipeline {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr std::array kMediaExtensions = {
    "jpg"sv,  "jpeg"sv, "jpe"sv, "jfif"sv, "png"sv, "webp"sv, "bmp"sv,  "tif"sv, "tiff"sv, "gif"sv,
    "heic"sv, "avif"sv, "mp4"sv, "m4v"sv,  "mov"sv, "mkv"sv,  "webm"sv, "avi"sv, "mpg"sv,  "wmv"sv};
constexpr std::array kListExtensions = {"txt"sv, "lst"sv, "list"sv};
constexpr auto kLineEnds = "\n\r\0"sv;

bool has_extension(std::string_view path, std::span<const std::string_view> extensions) {
  const std::size_t dot = path.rfind('.');
  if (dot == std::string_view::npos) return false;
  std::string extension(path.substr(dot + 1));
  for (char& letter : extension) letter = static_cast<char>(std::tolower(std::uint8_t(letter)));
  return std::ranges::find(extensions, extension) != extensions.end();
}

bool exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// What has been read from the standard input to see what it is, and is still to be consumed.
class Lookahead {
 public:
  /// Reads on until there are `size` bytes, or the writer pauses.
  std::string peek(std::size_t size) {
    const std::scoped_lock lock(mutex_);
    while (bytes_.size() < size && is_readable(STDIN_FILENO, 100) && fill({})) {
    }
    return bytes_;
  }

  bool wait(const std::stop_token& stop) {
    const std::scoped_lock lock(mutex_);
    return !bytes_.empty() || fill(stop);
  }

  std::string take(const std::stop_token& stop) {
    const std::scoped_lock lock(mutex_);
    if (bytes_.empty()) fill(stop);
    return std::exchange(bytes_, {});
  }

 private:
  bool fill(const std::stop_token& stop) {
    std::array<char, 1 << 16> piece{};
    const ssize_t count = read_until_stopped(STDIN_FILENO, piece.data(), piece.size(), stop);
    if (count < 0) fail_io("standard input", "read");
    bytes_.append(piece.data(), count);
    return count > 0;
  }

  std::mutex mutex_;
  std::string bytes_;
};

Lookahead& lookahead() {
  static Lookahead instance;
  return instance;
}

class Lister {
 public:
  Lister(std::stop_token stop, std::function<void(Input)> visit)
      : stop_(std::move(stop)), visit_(std::move(visit)) {}

  void argument(const std::string& text) {
    try {
      std::error_code ignored;
      if (text == kStandardInput) return standard_input();
      if (!has_extension(text, kListExtensions) || !fs::is_regular_file(text, ignored)) {
        return path(text);
      }
      const std::string bytes = read_file(text, limits::kTextFileBytes);
      if (media::file_type(bytes) != media::FileType::unknown) return path(text);
      list(bytes, fs::path(text).parent_path());
    } catch (const Error& error) {
      refuse(text, error.what());
    }
  }

 private:
  void refuse(const std::string& path, std::string_view error) {
    visit_({.path = path, .name = fs::path(path).filename(), .error = std::string(error)});
  }

  void path(const std::string& text) {
    std::error_code ignored;
    const fs::file_status status = fs::status(text, ignored);
    if (fs::is_directory(status)) return folder(text, "");
    if (!fs::exists(status) && text.find_first_of("*?[") != std::string::npos) return pattern(text);
    visit_({.path = text, .name = fs::path(text).filename()});
  }

  void found(std::string path, std::string name, bool stray) {
    const bool optional = stray || !has_extension(path, kMediaExtensions);
    visit_({std::move(path), std::move(name), optional, stray, {}, true});
  }

  void folder(const fs::path& folder, const std::string& prefix) {
    std::error_code error;
    const fs::path real = fs::canonical(folder, error);
    // A link back to a folder that is being listed would never end.
    if (std::ranges::find(ancestors_, real) != ancestors_.end()) return;
    ancestors_.push_back(real);
    const ScopeExit leave([this] { ancestors_.pop_back(); });

    enum class Kind : std::uint8_t { file, folder, stray };
    std::vector<std::pair<std::string, Kind>> entries;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      std::error_code ignored;
      std::string name = entry->path().filename();
      Kind kind = entry->is_directory(ignored) ? Kind::folder : Kind::file;
      if (name.starts_with(".foveal")) continue;
      if (name.starts_with('.') || entry->is_other(ignored)) kind = Kind::stray;
      entries.emplace_back(std::move(name), kind);
    }
    if (error) return refuse(folder, "cannot list the folder: " + error.message());
    std::ranges::sort(entries);
    for (const auto& [name, kind] : entries) {
      if (stop_.stop_requested()) return;
      if (kind == Kind::folder) {
        this->folder(folder / name, prefix + name + '/');
      } else {
        found(folder / name, prefix + name, kind == Kind::stray);
      }
    }
  }

  void pattern(const std::string& text) {
    const std::vector<std::string> paths = matches(text);
    if (paths.empty()) refuse(text, "no file matches the pattern");
    for (const std::string& match : paths) {
      if (stop_.stop_requested()) return;
      std::error_code ignored;
      const fs::file_status status = fs::status(match, ignored);
      const std::string name = fs::path(match).filename();
      if (!fs::is_directory(status)) {
        found(match, name, fs::is_other(status));
      } else if (text.find("**") == std::string::npos) {
        folder(match, "");
      }
    }
  }

  /// Sorted. "**/" stands for any number of folders, which glob() does not know.
  static std::vector<std::string> matches(std::string text) {
    constexpr int kDeepest = 32;
    if (text.ends_with("**")) text += "/*";
    const std::size_t stars = text.find("**/");
    if (stars == std::string::npos) return expand(text);
    std::vector<std::string> paths;
    std::string folders = text.substr(0, stars);
    for (int depth = 0; depth < kDeepest && (depth == 0 || !expand(folders).empty()); ++depth) {
      for (std::string& path : matches(folders + text.substr(stars + 3))) {
        paths.push_back(std::move(path));
      }
      folders += "*/";
    }
    std::ranges::sort(paths);
    paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
    return paths;
  }

  static std::vector<std::string> expand(const std::string& text) {
    glob_t result{};
    const ScopeExit free_result([&result] { globfree(&result); });
    if (glob(text.c_str(), GLOB_NOSORT, nullptr, &result) != 0) return {};
    std::vector<std::string> paths(result.gl_pathv, result.gl_pathv + result.gl_pathc);
    std::ranges::sort(paths);
    return paths;
  }

  void list(std::string_view bytes, const fs::path& home) {
    const std::string text = decode_text(bytes, NonUtf8::keep);
    for (std::string_view rest = text; !rest.empty() && !stop_.stop_requested();) {
      const std::size_t end = std::min(rest.find_first_of(kLineEnds), rest.size());
      entry(rest.substr(0, end), home);
      rest.remove_prefix(std::min(end + 1, rest.size()));
    }
  }

  /// A line of a list. A name that exists is taken as it is, however odd.
  void entry(std::string_view line, const fs::path& home) {
    std::string_view tidy = trim(line);
    if (tidy.empty()) return;
    if (tidy.size() > 2 && tidy.front() == tidy.back() && (tidy[0] == '"' || tidy[0] == '\'')) {
      tidy = tidy.substr(1, tidy.size() - 2);
    }
    std::string slashed(tidy);
    std::ranges::replace(slashed, '\\', '/');
    for (const std::string_view name : {line, tidy, std::string_view(slashed)}) {
      if (name != kStandardInput && pipeline::exists(name)) return path(std::string(name));
      if (!home.empty() && pipeline::exists(home / name)) return path(home / name);
    }
    if (tidy.starts_with('#')) return;
    if (tidy == kStandardInput) return refuse("-", "a list cannot name the standard input");
    if (tidy.find_first_of(",;\t") != std::string_view::npos) {
      return refuse(std::string(tidy),
                    "no such file; a list holds one path a line, and no columns");
    }
    path(std::string(tidy));
  }

  void standard_input() {
    if (!lookahead().wait(stop_)) return;
    const std::string start = lookahead().peek(media::kSignatureBytes);
    if (media::file_type(start) != media::FileType::unknown) {
      return visit_({.path = std::string(kStandardInput), .name = "stdin"});
    }
    // Names are taken as they come, except in UTF-16, whose lines cannot be cut by bytes.
    const bool wide = start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
    std::string pending;
    for (std::string piece; !(piece = read_standard_input(stop_)).empty();) {
      pending += piece;
      if (pending.size() > limits::kTextFileBytes) fail("not an image, a video or a list of files");
      if (wide || piece.find_first_of(kLineEnds) == std::string::npos) continue;
      const std::size_t end = pending.find_last_of(kLineEnds) + 1;
      list(std::string_view(pending).substr(0, end), {});
      pending.erase(0, end);
    }
    list(pending, {});
  }

  std::stop_token stop_;
  std::function<void(Input)> visit_;
  std::vector<fs::path> ancestors_;
};

}  // namespace

void list_inputs(const std::vector<std::string>& arguments, const std::stop_token& stop,
                 const std::function<void(Input)>& visit) {
  Lister lister(stop, visit);
  for (const std::string& argument : arguments) {
    if (!stop.stop_requested()) lister.argument(argument);
  }
}

std::size_t count_inputs(const std::vector<std::string>& arguments, std::size_t enough,
                         const std::stop_token& stop) {
  std::size_t count = 0;
  std::stop_source done;
  const std::stop_callback pass_on(stop, [&done] { done.request_stop(); });
  Lister lister(done.get_token(), [&](const Input& input) {
    if (!input.optional && ++count >= enough) done.request_stop();
  });
  for (const std::string& argument : arguments) {
    if (done.stop_requested()) break;
    if (argument != kStandardInput) {
      lister.argument(argument);
    } else if (const std::string start = lookahead().peek(1 << 18);
               media::file_type(start) == media::FileType::unknown) {
      count += std::ranges::count(start, '\n') + std::ranges::count(start, '\0');
    }
  }
  return count;
}

std::string read_standard_input(const std::stop_token& stop) { return lookahead().take(stop); }

}  // namespace foveal::pipeline
