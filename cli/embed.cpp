#include <any>
#include <iterator>

#include "core/error.h"
#include "core/log.h"
#include "foveal/unstable/tasks.h"
#include "job_settings.h"
#include "pipeline/box_file.h"
#include "pipeline/embedding_task.h"
#include "stream_command.h"

namespace foveal::cli {
namespace {

namespace fs = std::filesystem;
using pipeline::Item;

const Embeddings& embeddings_of(const Item& item) {
  return std::any_cast<const Embeddings&>(item.result);
}

class Embed final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", model_, "An ONNX file, an engine file, or hf:owner/repo/file.onnx");
    stream_.declare_inputs(flags);
    flags.option("-o,--output", "OUT.npy", output_, "The file for the vectors, a row for each")
        .require();
    flags.option("--boxes", "FILE", boxes_file_,
                 "The output of foveal detect (- for stdin), a MOT file, or a table of x1, y1, x2, "
                 "y2. Without it, each whole image is embedded");
    flags.option("--recipe", "NAME|FILE", embedder_options_.recipe,
                 "How to cut and normalize a crop; the default is boxmot");
    flags.toggle("--resume", stream_.resume, "Carry on from an earlier run into that file");
    flags.engine_options(options_);
  }

  int run() override {
    const std::optional<BoxFile> boxes = read_boxes();
    const Embedder embedder(model_, embedder_options_, options_);
    std::function<std::vector<Box>(const Frame&)> boxes_of;
    if (boxes) boxes_of = [&boxes](const Frame& frame) { return boxes->boxes_for(frame); };

    results::VectorFile vectors(output_, [&embedder] { return embedder.dimension(); });
    stream_.output = output_;
    std::size_t bad_boxes = 0;

    Job job{.name = "embeddings",
            .task = pipeline::embedding_task(embedder, boxes_of),
            .settings = model_settings(embedder.engine(), options_),
            .vectors = &vectors};
    job.settings.push_back({"--recipe", embedder_options_.recipe,
                            unstable::recipe_in_use(embedder.predictor()).rules});
    job.settings.push_back({"--boxes", boxes_file_, boxes ? boxes->digest() : ""});
    job.members = [&](const Item& item, std::string& json) {
      const Embeddings& embeddings = embeddings_of(item);
      std::vector<std::int64_t> bad;
      for (std::int64_t index = 0; index < std::ssize(embeddings); ++index) {
        if (!embeddings.valid[index]) bad.push_back(index);
      }
      bad_boxes += bad.size();
      vectors.append(embeddings.vectors, bad, json);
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
    boxes.tie_to(inputs);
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
