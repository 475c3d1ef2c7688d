#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "command.h"
#include "core/file.h"
#include "media/draw.h"
#include "pipeline/results/run_settings.h"
#include "pipeline/results/vector_file.h"
#include "pipeline/task.h"

/// What the commands that run over photos and videos share.
namespace foveal::cli {

struct StreamFlags {
  std::vector<std::string> inputs;
  Decoder decoder = Decoder::automatic;
  std::filesystem::path output;
  bool draw = false;
  bool resume = false;

  /// INPUT... and --decoder. Call it after declaring the model.
  void declare_inputs(Flags& flags);
  /// -o DIR, --draw and --resume.
  void declare_outputs(Flags& flags);

  /// Refuses flags that do not go together.
  void check() const;
  /// Call it before opening the model. Unless the user or an engine file chose, sets
  /// Options::max_batch: 32 for a big job on a GPU, and otherwise 1.
  void choose_batch(const std::string& model, Options& options) const;
};

/// A file that holds one frame's results, written as `folder + <the frame's stem> + suffix`.
struct SideFile {
  std::string folder;
  std::string suffix;
  std::function<std::string(const pipeline::Item&)> content;
};

/// The callbacks see only items that have a result.
struct Job {
  /// With -o, the JSON lines also go to DIR/<name>.jsonl.
  std::string name;
  pipeline::Task task;
  /// With -o: what the results depend on, which --resume compares.
  results::RunSettings settings;
  /// Appends the line's members after "height", each with a comma in front.
  std::function<void(const pipeline::Item&, std::string& json)> members;
  /// For --draw. Called from many threads at once.
  std::function<std::vector<media::Annotation>(const pipeline::Item&)> annotations;
  std::optional<SideFile> side_file;
  /// Optional. With -o, writes DIR/<name>.json from the finished lines.
  std::function<void(const std::filesystem::path& lines, AtomicFile&)> summarize;
  /// Optional. The array that -o names in place of a folder, which `members` appends to.
  results::VectorFile* vectors = nullptr;
  /// Takes whole JSON lines.
  std::function<void(std::string_view)> print = cli::print;
  /// Optional. Called after the last line, if any input has a result.
  std::function<void()> conclude;
};

/// Runs the job to its end, with a progress bar and a summary. Returns the exit status.
int run_job(const StreamFlags& flags, Job job);

}  // namespace foveal::cli
