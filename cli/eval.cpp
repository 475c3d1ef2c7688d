#include <array>
#include <cmath>
#include <sstream>
#include <utility>

#include "foveal/evaluate.h"
#include "foveal/unstable/fail.h"
#include "foveal/unstable/log.h"
#include "report.h"
#include "stream_command.h"

namespace foveal::cli {
namespace {

/// The metrics that have a column, and their titles.
constexpr std::array<std::pair<const char*, const char*>, 9> kMetricColumns{
    {{"map", "AP"},
     {"map50", "AP50"},
     {"map75", "AP75"},
     {"map_small", "small"},
     {"map_medium", "medium"},
     {"map_large", "large"},
     {"mar", "AR"},
     {"top1", "top-1"},
     {"top5", "top-5"}}};

std::vector<std::string> score_row(const std::string& name, std::size_t truths,
                                   const Metrics& metrics) {
  std::vector row{name, std::to_string(truths)};
  for (const auto& [key, title] : kMetricColumns) {
    if (!metrics.contains(key)) continue;
    row.push_back(std::isnan(metrics.at(key)) ? "-" : fmt::format("{:.3f}", metrics.at(key)));
  }
  return row;
}

/// The whole comes last, where a long table leaves it in sight.
std::string scores_table(const Scores& scores) {
  Rows rows{{"class", scores.kind == "classification" ? "images" : "truths"}};
  for (const auto& [key, title] : kMetricColumns) {
    if (scores.metrics.contains(key)) rows[0].emplace_back(title);
  }
  std::size_t truths = 0;
  for (const ClassScores& own : scores.classes) {
    truths += own.truths;
    if (own.truths > 0) rows.push_back(score_row(own.name, own.truths, own.metrics));
  }
  rows.push_back(score_row("all classes", truths, scores.metrics));
  return fmt::format("\n{}:\n{}", scores.kind, table(std::move(rows), 1));
}

class Eval final : public Command {
 public:
  void declare(Flags& flags) override {
    using Text = const std::string&;
    flags.positional("MODEL", model_, "A model, or a .json file of COCO results");
    flags.option("DATA", "", data_,
                 "A data.yaml, a folder with a folder for each class, or the images of --truth");
    flags.option("--truth", "FILE", eval_.truth, "COCO's JSON file of annotations");
    flags.option("--split", "NAME", eval_.split, "The part of the dataset; val by default");
    flags.toggle("--skip-missing", eval_.skip_missing,
                 "Leave out images that have no file or, in COCO results, no result");
    flags.custom("--exif", "apply|ignore", "Whether the truth is of pictures turned upright",
                 [this](Text text) {
                   if (text != "apply" && text != "ignore") fail("expected apply or ignore");
                   eval_.exif = text == "apply";
                 });
    flags.custom("--sigmas", "LIST", "Each keypoint's sigma in OKS", [this](Text text) {
      std::istringstream list(text + ',');
      for (std::string sigma; std::getline(list >> std::ws, sigma, ',');) {
        eval_.sigmas.push_back(parse_number<double>(sigma));
      }
    });
    flags.option("--max-scored", "N", eval_.max_scored,
                 "The detections that count in one image and class: 100, or 20 for keypoints");
    flags.option("--curves", "FILE.svg", eval_.curves, "Draw the precision-recall curves");
    flags.toggle("--json", json_, "Print every metric as JSON");
    flags.heading("Model (--conf is 0.001 by default)");
    declare_model_flags(flags, eval_.predictor);
    declare_decoder(flags, eval_.decoder);
    flags.engine_options(options_);
  }

  int run() override {
    before_each_log(clear_progress);
    eval_.on_image = [](std::size_t done, std::size_t total) {
      show_progress("images", done, total);
    };
    const Evaluation evaluation = evaluate(model_, data_, eval_, options_);
    if (json_) {
      print(to_json(evaluation) + "\n");
      return kAllDone;
    }
    const std::size_t skipped = evaluation.skipped_images;
    print(fmt::format("images: {}{}\nclasses: matched {}\n", evaluation.images,
                      skipped > 0 ? fmt::format(", and {} skipped", skipped) : "",
                      evaluation.class_matching));
    for (const Scores& scores : evaluation.scores) print(scores_table(scores));
    return kAllDone;
  }

 private:
  std::string model_;
  std::string data_;
  EvalOptions eval_;
  Options options_;
  bool json_ = false;
};

const RegisterCommand<Eval> kEval("eval", "Score a model against a dataset: mAP or accuracy");

}  // namespace
}  // namespace foveal::cli
