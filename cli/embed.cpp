#include <any>
#include <fstream>
#include <iterator>

#include "core/error.h"
#include "core/file.h"
#include "core/log.h"
#include "core/scope_exit.h"
#include "engine/npy.h"
#include "stream_command.h"
#include "tasks/box_file.h"
#include "tasks/embedder_task.h"
#include "tasks/pipeline/output_folder.h"

namespace foveal::cli {
namespace {

namespace fs = std::filesystem;
using pipeline::Item;

constexpr std::string_view kJob = "embeddings";
constexpr std::string_view kRowsMember = R"(,"rows":[)";

const Embeddings& embeddings_of(const Item& item) {
  return std::any_cast<const Embeddings&>(item.result);
}

/// OUT.npy while it grows, beside the job's lines in the folder OUT.npy.partial. Rows are written
/// before the line that names them, so a resumed run keeps as many as the lines account for.
class VectorFile {
 public:
  VectorFile(fs::path path, bool resume)
      : path_(std::move(path)), folder_(path_.string() + ".partial"), resume_(resume) {}

  const fs::path& folder() const { return folder_; }
  std::int64_t rows() const { return rows_; }

  void append(const Tensor& vectors) {
    open(vectors.shape()[1]).append({static_cast<const char*>(vectors.data()), vectors.bytes()});
    rows_ += vectors.shape()[0];
  }

  void commit(std::int64_t dimension, const fs::path& lines) {
    pipeline::AppendFile& file = open(dimension);
    std::fstream start(growing(), std::ios::in | std::ios::out | std::ios::binary);
    if (!(start << npy_header(DType::f32, {rows_, dimension}) << std::flush))
      fail_io(path_, "write");
    file.sync();
    const fs::path index = path_.string() + ".jsonl";
    if (::rename(growing().c_str(), path_.c_str()) != 0) fail_io(path_, "replace");
    if (::rename(lines.c_str(), index.c_str()) != 0) fail_io(index, "replace");
    file_.reset();
  }

  /// Removes the folder unless it has lines to resume from.
  void tidy() const {
    std::error_code ignored;
    if (fs::exists(lines(".partial"), ignored) || fs::exists(lines(""), ignored)) return;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
      if (entry.path().filename().string().starts_with(".foveal")) fs::remove(entry, ignored);
    }
    fs::remove(folder_, ignored);
  }

 private:
  fs::path growing() const { return folder_ / ".foveal-vectors"; }
  fs::path lines(std::string_view suffix) const {
    return folder_ / fmt::format("{}.jsonl{}", kJob, suffix);
  }

  pipeline::AppendFile& open(std::int64_t dimension) {
    if (file_) return *file_;
    if (resume_) rows_ = rows_in_lines();
    pipeline::AppendFile& file = file_.emplace(growing());
    const std::string header = npy_header(DType::f32, {0, dimension});
    const std::size_t size = header.size() + rows_ * dimension * sizeof(float);
    if (rows_ > 0 && fs::file_size(growing()) < size) {
      fail("{}: cannot resume: some of the earlier run's vectors are missing", folder_.string());
    }
    file.truncate(rows_ > 0 ? size : 0);
    if (rows_ == 0) file.append(header);
    return file;
  }

  std::int64_t rows_in_lines() const {
    std::ifstream file(fs::exists(lines(".partial")) ? lines(".partial") : lines(""));
    std::int64_t rows = 0;
    for (std::string line; std::getline(file, line);) {
      const std::size_t member = line.rfind(kRowsMember);
      if (member == std::string::npos) continue;
      const std::size_t end = line.find(',', member + 1) + 1;
      rows = parse_number<std::int64_t>(line.substr(end, line.find(']', end) - end));
    }
    if (file.bad()) fail_io(folder_, "read");
    return rows;
  }

  fs::path path_;
  fs::path folder_;
  bool resume_;
  std::optional<pipeline::AppendFile> file_;
  std::int64_t rows_ = 0;
};

class Embed final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", model_, "An ONNX file, an engine file, or hf:owner/repo/file.onnx");
    stream_.declare_inputs(flags);
    flags.option("-o,--output", "OUT.npy", output_, "The file for the vectors, a row for each")
        .require();
    flags.option("--boxes", "FILE", boxes_file_,
                 "The output of foveal detect (- for stdin), or a table of x1, y1, x2, y2. Without "
                 "it, each whole image is embedded");
    flags.option("--recipe", "NAME|FILE", embedder_options_.recipe,
                 "How to cut and normalise a crop; the default is boxmot");
    flags.toggle("--resume", stream_.resume, "Carry on from a run that was stopped");
    flags.engine_options(options_);
  }

  int run() override {
    const std::optional<BoxFile> boxes = read_boxes();
    const Embedder embedder(model_, embedder_options_, options_);
    std::function<std::vector<Box>(const Frame&)> boxes_of;
    if (boxes) boxes_of = [&boxes](const Frame& frame) { return boxes->boxes_for(frame); };

    VectorFile vectors(output_, stream_.resume);
    const ScopeExit tidy([&vectors] { vectors.tidy(); });
    stream_.output = vectors.folder();
    std::size_t bad_boxes = 0;

    Job job{.name = std::string(kJob), .task = pipeline::embedding_task(embedder, boxes_of)};
    job.settings = model_settings(model_, options_) +
                   setting("--recipe", fingerprint(embedder_options_.recipe)) +
                   setting("--boxes", fingerprint(boxes_file_));
    job.members = [&](const Item& item, std::string& json) {
      const Embeddings& embeddings = embeddings_of(item);
      vectors.append(embeddings.vectors);
      const std::int64_t first = vectors.rows() - std::ssize(embeddings);
      std::vector<std::int64_t> bad;
      for (std::int64_t index = 0; index < std::ssize(embeddings); ++index) {
        if (!embeddings.valid[index]) bad.push_back(first + index);
      }
      bad_boxes += bad.size();
      json += fmt::format(R"({}{},{}],"bad":[{}])", kRowsMember, first, vectors.rows(),
                          fmt::join(bad, ","));
    };
    job.conclude = [&](const fs::path& lines) {
      vectors.commit(embedder.dimension(), lines);
      stream_.output = output_;
    };
    const int status = run_job(stream_, std::move(job));

    if (bad_boxes > 0) {
      log(LogLevel::warning,
          R"({} boxes are empty, outside their image or not finite: see "bad" in the lines)",
          bad_boxes);
    }
    if (boxes && boxes->box_count() > static_cast<std::size_t>(vectors.rows())) {
      log(LogLevel::warning, "{}: has {} boxes, of which {} are for the inputs that were read",
          boxes_file_, boxes->box_count(), vectors.rows());
    }
    return status;
  }

 private:
  /// The output of foveal detect may stand for both the inputs and their boxes.
  std::optional<BoxFile> read_boxes() {
    std::vector<std::string>& inputs = stream_.inputs;
    const bool as_input =
        boxes_file_.empty() && inputs.size() == 1 && inputs[0].ends_with(".jsonl");
    if (as_input) boxes_file_ = inputs[0];
    std::error_code ignored;
    if (output_.extension() != ".npy" || fs::is_directory(output_, ignored)) {
      fail("{}: -o takes the name of a .npy file", output_.string());
    }
    if (fs::equivalent(output_, boxes_file_, ignored) ||
        fs::equivalent(output_.string() + ".jsonl", boxes_file_, ignored)) {
      fail("{}: the results would replace the box file", boxes_file_);
    }
    if (boxes_file_.empty()) return std::nullopt;
    BoxFile boxes = BoxFile::read(boxes_file_ == "-" ? "/dev/stdin" : boxes_file_);
    if (boxes.box_count() == 0) log(LogLevel::warning, "{}: holds no boxes", boxes_file_);
    if (as_input) inputs = boxes.sources();
    if (inputs.empty()) fail("{}: names no images", boxes_file_);
    return boxes;
  }

  std::string model_;
  std::string boxes_file_;
  fs::path output_;
  StreamFlags stream_;
  EmbedderOptions embedder_options_;
  Options options_;
};

const RegisterCommand<Embed> kEmbed("embed", "Turn boxes or crops into vectors, for person ReID");

}  // namespace
}  // namespace foveal::cli
