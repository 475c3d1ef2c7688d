#include <any>
#include <fstream>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"
#include "core/log.h"
#include "detect_formats.h"
#include "foveal/detector.h"
#include "foveal/unstable/tasks.h"
#include "job_settings.h"
#include "stream_command.h"

namespace foveal::cli {
namespace {

namespace fs = std::filesystem;
using pipeline::Item;

const Detections& detections_of(const Item& item) {
  return std::any_cast<const Detections&>(item.result);
}

std::vector<media::Annotation> annotate(const Detections& detections,
                                        std::span<const std::string> labels) {
  std::vector<media::Annotation> annotations;
  annotations.reserve(detections.size());
  for (std::size_t i = 0; i < detections.size(); ++i) {
    const int id = detections.classes[i];
    annotations.push_back({detections.boxes[i],
                           fmt::format("{} {:.2f}", label_of(id, labels), detections.scores[i]),
                           id});
  }
  return annotations;
}

void write_coco(const fs::path& lines, AtomicFile& file, std::span<const std::string> labels) {
  CocoWriter coco(labels, [&file](std::string_view text) { file.write(text); });
  std::ifstream input(lines);
  for (std::string line; std::getline(input, line);) coco.add(line);
  if (!input.eof()) fail_io(lines, "read");
  coco.finish();
}

class Detect final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", model_, "An ONNX file, an engine file, or hf:owner/repo/file.onnx");
    stream_.declare_inputs(flags);
    stream_.declare_outputs(flags);
    flags.custom("--format", "NAME", "jsonl (the default), coco, yolo or tsv",
                 [this](const std::string& name) {
                   if (name != "jsonl" && name != "coco" && name != "yolo" && name != "tsv") {
                     fail("\"{}\" is not jsonl, coco, yolo or tsv", name);
                   }
                   format_ = name;
                 });
    flags.option("--recipe", "NAME|FILE", detector_options_.recipe,
                 "How to feed and read the model; by default it is told from the model");
    flags.option("--conf", "X", detector_options_.conf, "The score that a box must pass");
    flags.option("--iou", "X", detector_options_.iou, "The overlap at which a box hides another");
    flags.option("--max-det", "N", detector_options_.max_det, "The most boxes in one image");
    flags.option("--labels", "FILE", detector_options_.labels_file,
                 "Class names: a list, a table with ids, JSON or YAML");
    flags.engine_options(options_);
  }

  int run() override {
    if ((format_ == "yolo" || format_ == "tsv") && stream_.output.empty()) {
      fail("--format {} writes a file for each image, and needs -o DIR", format_);
    }
    stream_.check();
    stream_.choose_batch(model_, options_);
    const Detector detector(model_, detector_options_, options_);
    const std::vector<std::string>& labels = detector.labels();

    Job job{.name = "detections", .task = pipeline::detection_task(detector)};
    if (!stream_.output.empty()) job.settings = settings(detector);
    job.members = [&](const Item& item, std::string& json) {
      append_detections(json, detections_of(item), labels);
    };
    job.annotations = [&](const Item& item) { return annotate(detections_of(item), labels); };

    if (format_ == "coco" && labels.empty()) {
      log(LogLevel::warning,
          "the model has no class names, so category_id is the class; pass --labels for COCO's own "
          "ids");
    }
    CocoWriter coco(labels, print);
    if (format_ == "yolo") {
      job.side_file = {"labels/", ".txt", [](const Item& item) {
                         return yolo_text(detections_of(item), item.width, item.height);
                       }};
    } else if (format_ == "tsv") {
      job.side_file = {"", ".tsv", [](const Item& item) { return tsv_text(detections_of(item)); }};
    } else if (format_ == "coco" && stream_.output.empty()) {
      job.print = [&](std::string_view lines) { coco.add(lines); };
      job.conclude = [&] { coco.finish(); };
    } else if (format_ == "coco") {
      job.summarize = [&](const fs::path& lines, AtomicFile& file) {
        write_coco(lines, file, labels);
      };
    }
    return run_job(stream_, std::move(job));
  }

 private:
  results::RunSettings settings(const Detector& detector) const {
    const DetectorOptions& given = detector_options_;
    const unstable::RecipeInUse recipe = unstable::recipe_in_use(detector.predictor());
    const std::string labels = content_hash(fmt::to_string(fmt::join(detector.labels(), "\n")));
    results::RunSettings all = model_settings(detector.engine(), options_);
    all.insert(all.end(), {{"--conf", given_text(given.conf), fmt::to_string(recipe.conf)},
                           {"--iou", given_text(given.iou), fmt::to_string(recipe.iou)},
                           {"--max-det", given_text(given.max_det), fmt::to_string(recipe.max_det)},
                           {"--labels", given.labels_file, labels},
                           {"--recipe", given.recipe, recipe.rules},
                           {"--format", format_, format_, false}});
    return all;
  }

  std::string model_;
  std::string format_ = "jsonl";
  StreamFlags stream_;
  DetectorOptions detector_options_;
  Options options_;
};

const RegisterCommand<Detect> kDetect("detect", "Find objects in photos and videos");

}  // namespace
}  // namespace foveal::cli
