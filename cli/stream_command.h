#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "command.h"
#include "media/draw.h"
#include "tasks/pipeline/task.h"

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

  /// Call it before opening the model. Refuses flags that do not go together. Unless the user or an
  /// engine file chose, sets Options::max_batch: 32 for a big job on a GPU, and otherwise 1.
  void prepare(const std::string& model, Options& options) const;
};

/// A file that holds one frame's results, written as `folder + <the frame's stem> + suffix`.
struct SideFile {
  std::string folder;
  std::string suffix;
  std::function<std::string(const pipeline::Item&)> content;
};

/// The callbacks see only items that have a result, except for `observe`.
struct Job {
  /// With -o, the JSON lines also go to DIR/<name>.jsonl.
  std::string name;
  pipeline::Task task;
  /// Lines of what the results depend on, which --resume compares. See setting().
  std::string settings;
  /// Appends the line's members after "height", each with a comma in front.
  std::function<void(const pipeline::Item&, std::string& json)> members;
  /// For --draw. Called from many threads at once.
  std::function<std::vector<media::Annotation>(const pipeline::Item&)> annotations;
  std::optional<SideFile> side_file;
  /// Optional. Called in order for every item.
  std::function<void(const pipeline::Item&)> observe;
  /// Takes whole JSON lines.
  std::function<void(std::string_view)> print = cli::print;
  /// Optional. Called after the last item, with DIR/<name>.jsonl or an empty path.
  std::function<void(const std::filesystem::path& lines)> conclude;
};

/// A line of Job::settings.
std::string setting(std::string_view name, std::string_view value);
/// For a file, a hash of its content. Anything else stands for itself.
std::string fingerprint(const std::string& path);
/// The lines of Job::settings for a model and the options that change its results.
std::string model_settings(const std::string& model, const Options& options);

/// Runs the job to its end, with a progress bar and a summary. Returns the exit status.
int run_job(const StreamFlags& flags, Job job);

}  // namespace foveal::cli
