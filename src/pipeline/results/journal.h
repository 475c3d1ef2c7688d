#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "core/append_file.h"
#include "core/file.h"
#include "pipeline/results/format_1.h"
#include "pipeline/results/journal_index.h"
#include "pipeline/results/run_settings.h"

namespace foveal::results {

/// How far an earlier run got with one of this run's inputs.
struct Progress {
  enum class State : std::uint8_t {
    /// It has no result, or is new.
    pending,
    /// A video that goes on after `frames`.
    unfinished,
    done,
    /// Its lines are from other content.
    changed,
    /// It is to be done again, but its lines stand if that fails: it cannot be read now to be
    /// compared, or one of its files is gone.
    doubtful,
  };

  State state = State::pending;
  std::int64_t frames = 0;
  /// Of an unfinished video's content, if it is known.
  std::uint64_t digest = 0;
  /// Its position among this run's inputs, and its number in the index.
  std::size_t order = 0;
  std::optional<std::size_t> input;
  /// Whether this run has added a line of it.
  bool begun = false;
};

/// A run's JSON lines, with their index. While the run lasts both only grow, and an input's line
/// comes after its other files, so a line is the proof that the input is done. finish() leaves out
/// the lines that later ones replaced. progress_of() is for one thread, and the rest for another.
class Journal {
 public:
  struct Files {
    /// The lines while the run lasts, and those of the last complete run.
    std::filesystem::path partial;
    std::filesystem::path complete;
    std::filesystem::path index;
  };

  /// Changes nothing until open().
  Journal(Files files, RunSettings settings);

  /// Whether a run was stopped here, and has lines.
  bool is_interrupted() const;
  /// Goes on from the earlier run, if there was one, as far as its lines are unchanged and `accept`
  /// takes them. Throws InvalidInput if its settings differ.
  void resume(const std::optional<Format1Run>& format_1, Locator& locator,
              const std::function<bool(std::string_view line)>& accept);

  bool resumes() const { return earlier_size_ > 0; }
  bool resumes_complete() const { return from_complete_; }
  /// Whether the earlier run has lines that resume() did not take.
  bool has_unverified_lines() const { return unverified_; }

  /// Call it once for each input, in order.
  Progress progress_of(const std::string& source, const Origin& origin, std::size_t order);

  /// Takes a line without its line feed. False if it is the same failure that the earlier run had.
  bool add(Progress& progress, const Origin& origin, std::string_view line, bool to_retry);
  void end_video(const Progress& progress);

  void open();
  bool has_unwritten() const { return !records_.empty(); }
  /// After open().
  void flush();

  /// What finish() will do. Call it after the last input. Origin::path is from `folder`.
  struct Outcome {
    /// The inputs that stay, in the order of one whole run.
    std::vector<std::size_t> order;
    /// Whether the lines as they were written are not that.
    bool rewrites = false;
    /// Whether results are left out that no new ones stand for.
    bool loses_results = false;
    bool from_pipe = false;
    /// Whether an input of this run failed for a reason that may pass.
    bool has_retries = false;
    /// Failures and unfinished videos of the earlier run that stand.
    std::size_t earlier_failures = 0;
  };
  Outcome outcome(const std::filesystem::path& folder) const;

  /// Returns the file with the final lines: the partial one, or `scratch` if they are rewritten.
  /// Then `edit` sees each line, and whether this run added it.
  std::filesystem::path finish(const Outcome& outcome, const std::filesystem::path& scratch,
                               const std::function<void(std::string&, bool is_new)>& edit);
  /// Call it when that file has its final name.
  void mark_complete();

 private:
  /// What this run has seen of an input in the index.
  struct Visit {
    std::optional<std::size_t> order;
    /// Its "source", if that is not as in its lines.
    std::optional<std::string> source;
    bool outdated = false;
    bool earlier_failures = false;
  };

  void load(const std::string& records, const std::function<bool(std::string_view)>& accept);
  std::optional<std::size_t> take_earlier(std::uint64_t key);
  void log_record(const IndexRecord& record, std::string_view line = {});
  bool was_renamed(const Origin& origin, const std::filesystem::path& folder) const;
  std::string index_header() const;

  Files files_;
  RunSettings settings_;
  std::optional<AppendFile> lines_file_;
  std::optional<AppendFile> index_file_;
  std::unique_ptr<AtomicFile> rewritten_index_;
  /// What flush() has yet to write.
  std::string lines_;
  std::string records_;
  std::size_t input_count_ = 0;
  bool from_pipe_ = false;
  bool has_retries_ = false;

  /// The rest serves only a resumed run, so that another needs no memory for each input.
  std::string earlier_records_;
  std::size_t earlier_size_ = 0;
  bool from_complete_ = false;
  bool unverified_ = false;
  std::mutex mutex_;
  JournalIndex index_;
  std::deque<Visit> visits_;
  /// The earlier run's inputs by their place and by their path's digest, in order.
  std::multimap<std::uint64_t, std::size_t> unvisited_;
  /// The digests of the content and of the file name of each input that is new in this run.
  std::unordered_set<std::uint64_t> newcomers_;
};

}  // namespace foveal::results
