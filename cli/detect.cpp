#include <any>
#include <fstream>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"
#include "detect_formats.h"
#include "foveal/detector.h"
#include "stream_command.h"
#include "tasks/labels.h"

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

void write_coco(const fs::path& lines, std::span<const std::string> labels) {
  AtomicFile file(fs::path(lines).replace_extension(".json"));
  CocoWriter coco(labels, [&file](std::string_view text) { file.write(text); });
  std::ifstream input(lines);
  for (std::string line; std::getline(input, line);) coco.add(line);
  if (!input.eof()) fail_io(lines, "read");
  coco.finish();
  file.commit();
}

template <class T>
std::string setting_of(std::string_view name, const std::optional<T>& value) {
  return setting(name, value ? fmt::to_string(*value) : "unset");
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
    flags.option("--labels", "FILE", labels_file_, "Class names, one a line");
    flags.engine_options(options_);
  }

  int run() override {
    if ((format_ == "yolo" || format_ == "tsv") && stream_.output.empty()) {
      fail("--format {} writes a file for each image, and needs -o DIR", format_);
    }
    stream_.prepare(model_, options_);
    if (!labels_file_.empty()) detector_options_.labels = read_labels(labels_file_);
    const Detector detector(model_, detector_options_, options_);
    const std::vector<std::string>& labels = detector.labels();

    Job job{.name = "detections", .task = pipeline::detection_task(detector)};
    if (!stream_.output.empty()) job.settings = settings(labels);
    job.members = [&](const Item& item, std::string& json) {
      append_detections(json, detections_of(item), labels);
    };
    job.annotations = [&](const Item& item) { return annotate(detections_of(item), labels); };

    CocoWriter coco(labels, print);
    if (format_ == "yolo") {
      job.side_file = {"labels/", ".txt", [](const Item& item) {
                         return yolo_text(detections_of(item), item.width, item.height);
                       }};
    } else if (format_ == "tsv") {
      job.side_file = {"", ".tsv", [](const Item& item) { return tsv_text(detections_of(item)); }};
    } else if (format_ == "coco" && stream_.output.empty()) {
      job.print = [&](std::string_view lines) { coco.add(lines); };
      job.conclude = [&](const fs::path&) { coco.finish(); };
    } else if (format_ == "coco") {
      // An earlier run's array must not pass for this one's if this one is cut short.
      job.observe = [stale = stream_.output / "detections.json"](const Item&) mutable {
        if (!stale.empty()) fs::remove(std::exchange(stale, {}));
      };
      job.conclude = [&](const fs::path& lines) { write_coco(lines, labels); };
    }
    return run_job(stream_, std::move(job));
  }

 private:
  std::string settings(std::span<const std::string> labels) const {
    return model_settings(model_, options_) +
           setting("--recipe", fingerprint(detector_options_.recipe)) +
           setting_of("--conf", detector_options_.conf) +
           setting_of("--iou", detector_options_.iou) +
           setting_of("--max-det", detector_options_.max_det) +
           setting("--labels", content_hash(fmt::to_string(fmt::join(labels, "\n")))) +
           setting("--format", format_);
  }

  std::string model_;
  std::string format_ = "jsonl";
  fs::path labels_file_;
  StreamFlags stream_;
  DetectorOptions detector_options_;
  Options options_;
};

const RegisterCommand<Detect> kDetect("detect", "Find objects in photos and videos");

}  // namespace
}  // namespace foveal::cli
