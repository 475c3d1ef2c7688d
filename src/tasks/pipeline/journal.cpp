#include "tasks/pipeline/journal.h"

#include <algorithm>
#include <fstream>
#include <iterator>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/text.h"

namespace foveal::pipeline {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOpening = R"({"source":")";

/// As between the quotes of a JSON string.
std::string escaped(std::string_view text) {
  std::string json;
  append_json_string(json, text);
  return json.substr(1, json.size() - 2);
}

/// Where the source of a line ends, or npos if open_json_line() did not write it.
std::size_t end_of_source(std::string_view line) {
  if (!line.starts_with(kOpening) || !line.ends_with('}')) return std::string_view::npos;
  for (std::size_t at = kOpening.size(); at < line.size(); at += line[at] == '\\' ? 2 : 1) {
    if (line[at] == '"') return at;
  }
  return std::string_view::npos;
}

void move_file(const fs::path& from, const fs::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) fail_io(to, "replace");
}

}  // namespace

void open_json_line(std::string& json, const Frame& frame) {
  json += R"({"source":)";
  append_json_string(json, frame.source);
  const auto out = std::back_inserter(json);
  if (frame.frame) fmt::format_to(out, R"(,"frame":{})", *frame.frame);
  if (frame.time) fmt::format_to(out, R"(,"time":{})", *frame.time);
  if (frame.error.empty()) {
    fmt::format_to(out, R"(,"width":{},"height":{})", frame.width, frame.height);
  } else {
    json += R"(,"error":)";
    append_json_string(json, frame.error);
  }
}

Journal::Journal(const fs::path& folder, std::string_view name, std::string settings, bool resume)
    : path_(folder / fmt::format("{}.jsonl", name)),
      partial_(path_.string() + ".partial"),
      settings_path_(folder / fmt::format(".foveal-{}", name)),
      settings_(std::move(settings)),
      working_folder_(escaped(fs::current_path().native())) {
  // Sources are relative to it.
  settings_ += fmt::format("working folder {}\n", working_folder_.native());
  if (!resume || (!fs::exists(partial_) && !fs::exists(path_))) return;
  require_same_settings();
  load();
}

void Journal::require_same_settings() const {
  const std::string before = read_file(settings_path_, limits::kTextFileBytes);
  const std::vector<Line> then = lines_of(before);
  const std::vector<Line> now = lines_of(settings_);
  const auto [a, b] = std::ranges::mismatch(then, now, {}, &Line::text, &Line::text);
  if (a == then.end() && b == now.end()) return;
  fail(R"({}: cannot resume: the earlier run had "{}", and this one has "{}")", path_.string(),
       a == then.end() ? "" : a->text, b == now.end() ? "" : b->text);
}

void Journal::load() {
  const bool complete = !fs::exists(partial_);
  const fs::path& earlier = complete ? path_ : partial_;
  std::ifstream file(earlier, std::ios::binary);
  if (!file) fail_io(earlier, "open");
  std::size_t size = 0;
  // A kill may cut the last line short, which then has no line feed.
  for (std::string line; std::getline(file, line) && !file.eof(); size += line.size() + 1) {
    const std::size_t end = end_of_source(line);
    if (end == std::string_view::npos) {
      fail("{}: cannot resume: line {} is damaged", earlier.string(), earlier_lines_ + 1);
    }
    const std::size_t key = key_of(line.substr(kOpening.size(), end - kOpening.size()));
    const std::string_view rest = std::string_view(line).substr(end + 1);
    const bool is_frame = rest.starts_with(R"(,"frame":)");
    // The later frames of a video, and the error that may end it, belong to its first line.
    const bool goes_on = video_frames_ > 0 && key == video_ && !rest.starts_with(R"(,"frame":0,)");
    if (!goes_on) ++done_[key];
    video_ = key;
    video_frames_ = is_frame ? (goes_on ? video_frames_ : 0) + 1 : 0;
    ++earlier_lines_;
    if (rest.find(R"(,"error":")") != std::string_view::npos) ++earlier_failures_;
  }
  if (file.bad()) fail_io(earlier, "read");
  if (complete) video_frames_ = 0;
  if (video_frames_ > 0) --done_[video_];
  if (complete) move_file(path_, partial_);
  file_.emplace(partial_);
  file_->truncate(size);
}

std::size_t Journal::key_of(std::string_view escaped_source) const {
  return std::hash<std::string>()((working_folder_ / escaped_source).lexically_normal().native());
}

std::optional<std::int64_t> Journal::remaining(const std::string& source) {
  if (done_.empty()) return 0;
  const std::size_t key = key_of(escaped(source));
  if (const auto found = done_.find(key); found != done_.end() && found->second > 0) {
    --found->second;
    return std::nullopt;
  }
  return key == video_ && !std::exchange(video_seen_, true) ? video_frames_ : 0;
}

bool Journal::repeats_line(const Frame& frame) {
  if (!frame.frame || repeated_ == video_frames_ || key_of(escaped(frame.source)) != video_) {
    return false;
  }
  ++repeated_;
  return true;
}

void Journal::open() {
  if (file_) return;
  for (const fs::path& old : {partial_, path_}) {
    if (::unlink(old.c_str()) != 0 && errno != ENOENT) fail_io(old, "remove");
  }
  write_file(settings_path_, settings_);
  file_.emplace(partial_);
}

void Journal::append(std::string_view lines) {
  open();
  file_->append(lines);
}

void Journal::commit() {
  open();
  file_->sync();
  move_file(partial_, path_);
}

}  // namespace foveal::pipeline
