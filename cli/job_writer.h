#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "media/video.h"
#include "stream_command.h"
#include "tasks/pipeline/inputs.h"
#include "tasks/pipeline/journal.h"

namespace foveal::cli {

/// Puts a job's results on stdout and in the output folder.
class JobWriter {
 public:
  JobWriter(const StreamFlags& flags, const Job& job);
  JobWriter(const JobWriter&) = delete;
  JobWriter& operator=(const JobWriter&) = delete;
  ~JobWriter() { abandon_video(); }

  /// For --draw: a Task::finish.
  void draw(pipeline::Item& item) const;
  /// A Pipeline::Selector. Leaves out what is done already, and the folder's own results.
  std::optional<std::int64_t> select(const pipeline::Input& input);

  void write(const pipeline::Item& item);
  /// Lines wait for this, or for enough of them, since a write for each would set the pace.
  void flush();
  void commit();
  void abandon_video();

  /// Inputs that select() left out. From any thread.
  std::size_t resumed() const { return resumed_; }
  std::size_t own_results() const { return own_results_; }
  bool resumes() const { return journal_ && journal_->earlier_lines() > 0; }
  std::size_t earlier_failures() const { return journal_ ? journal_->earlier_failures() : 0; }

 private:
  void write_files(const pipeline::Item& item, std::string& json);
  void write_frame(const pipeline::Item& item);
  void finish_video();

  const StreamFlags& flags_;
  const Job& job_;
  std::optional<pipeline::OutputFolder> folder_;
  std::optional<pipeline::Journal> journal_;
  std::string lines_;
  std::atomic<std::size_t> resumed_ = 0;
  std::atomic<std::size_t> own_results_ = 0;
  bool told_of_tags_ = false;

  /// The video that the last frame came from.
  std::string video_source_;
  std::string video_stem_;
  std::optional<media::VideoWriter> video_;
};

}  // namespace foveal::cli
