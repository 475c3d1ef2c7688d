#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "media/video.h"
#include "pipeline/inputs.h"
#include "pipeline/results/other_runs.h"
#include "pipeline/results/result_store.h"
#include "stream_command.h"

namespace foveal::cli {

/// Turns a job's items into lines, files and pictures, for stdout and the output folder.
class JobWriter {
 public:
  JobWriter(const StreamFlags& flags, const Job& job);

  /// For --draw: a Task::finish.
  void draw(pipeline::Item& item) const;
  /// A Pipeline::Selector. Leaves out what is done already, and the results of earlier runs.
  std::optional<std::int64_t> select(const pipeline::Input& input);

  void write(const pipeline::Item& item);
  /// Lines wait for this, or for enough of them, since a write for each would set the pace.
  void flush();
  /// Keeps what --resume can use, before the process ends by a signal.
  void stop();
  /// Call it after the last item. False, with nothing stored, if no input has a result.
  bool commit();

  /// Inputs that select() left out. From any thread.
  std::size_t resumed() const { return store_ ? store_->done_before() : 0; }
  std::size_t own_results() const { return own_results_; }
  /// After commit().
  std::size_t earlier_failures() const { return earlier_failures_; }

 private:
  void write_files(const pipeline::Item& item, std::string& json);
  void write_frame(const pipeline::Item& item);
  void end_video();
  void finish_drawing(bool whole);

  const StreamFlags& flags_;
  const Job& job_;
  std::size_t flush_at_;
  results::OtherRuns other_runs_;
  std::optional<results::ResultStore> store_;
  std::string lines_;
  std::size_t listed_ = 0;
  std::atomic<std::size_t> own_results_ = 0;
  std::size_t earlier_failures_ = 0;
  bool has_result_ = false;
  bool told_of_tags_ = false;

  /// The input that the last item came from, if that was a frame.
  std::optional<std::size_t> video_input_;
  results::FileName video_name_;
  std::optional<media::VideoWriter> video_;
};

}  // namespace foveal::cli
