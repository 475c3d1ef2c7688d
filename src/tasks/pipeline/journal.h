#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tasks/pipeline/output_folder.h"
#include "tasks/pipeline/task.h"

namespace foveal::pipeline {

/// Appends the members that every JSON line starts with, from "{" on and without a "}": the source,
/// then the error, or a video's frame and time and the size.
void open_json_line(std::string& json, const Frame& frame);

/// A run's JSON lines: NAME.jsonl.partial while it runs, NAME.jsonl once it is complete. An input's
/// line is written after its other files, so a line is the proof that the input is done.
class Journal {
 public:
  /// `settings` has a line for each thing that results depend on. With `resume`, goes on from an
  /// earlier run, if there was one, and throws InvalidInput if its settings differ.
  Journal(const std::filesystem::path& folder, std::string_view name, std::string settings,
          bool resume);

  /// Nothing if the earlier run finished this input, and otherwise the frame to go on from. Call it
  /// once for each input, from one thread.
  std::optional<std::int64_t> remaining(const std::string& source);

  /// For a reader that takes the unfinished video from its start again: whether this frame has its
  /// line already. Call it once for each frame, from one thread.
  bool repeats_line(const Frame& frame);

  std::size_t earlier_lines() const { return earlier_lines_; }
  std::size_t earlier_failures() const { return earlier_failures_; }

  /// Whole lines. The first call replaces what an earlier run left, unless this one resumes it.
  void append(std::string_view lines);
  void commit();

  const std::filesystem::path& path() const { return path_; }

 private:
  void require_same_settings() const;
  void load();
  void open();
  std::size_t key_of(std::string_view escaped_source) const;

  std::filesystem::path path_;
  std::filesystem::path partial_;
  std::filesystem::path settings_path_;
  std::string settings_;
  std::filesystem::path working_folder_;
  std::optional<AppendFile> file_;

  /// How often each input was done, by the hash of its path.
  std::unordered_map<std::size_t, std::uint32_t> done_;
  /// The video that the last line belongs to, and how many of its frames have lines.
  std::size_t video_ = 0;
  std::int64_t video_frames_ = 0;
  std::int64_t repeated_ = 0;
  bool video_seen_ = false;
  std::size_t earlier_lines_ = 0;
  std::size_t earlier_failures_ = 0;
};

}  // namespace foveal::pipeline
