#include "tasks/detector_state.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "tasks/graph_thresholds.h"
#include "tasks/head.h"
#include "tasks/label_choice.h"
#include "tasks/recipe_choice.h"

namespace foveal {
namespace {

constexpr std::int64_t kGpuBatch = 32;
// Any max_det up to this runs on the same kernels.
constexpr int kUsualCapacity = 300;

void check_fraction(std::string_view name, std::optional<float> value) {
  if (value && (std::isnan(*value) || *value < 0 || *value > 1))
    fail("{} is {}; expected 0 to 1", name, *value);
}

/// The rows of a head that gives final boxes, or 0 if that is open.
std::int64_t final_rows(const Head& head, const BoundHead& bound, const Recipe& recipe) {
  const Shape shape = head.outputs[bound.op.boxes.tensor].shape.value_or(Shape{});
  if (shape.size() < 3 || !bound.levels.boxes.empty() ||
      (recipe.rule.multi_label && bound.classes > 0))
    return 0;
  return bound.op.columns_first ? (shape.size() == 3 ? shape[2] : 0) : shape[1];
}

/// Puts the user's thresholds in the recipe, and warns of each that cannot take effect.
void apply(const Thresholds& asked, const Model& model, std::int64_t rows, Recipe& recipe,
           const GraphThresholds& own) {
  const auto warn = [&](std::string_view name, auto value, const std::string& why) {
    log(LogLevel::warning, "{}: {} {} {}", model.name(), name, value, why);
  };
  const bool suppresses = recipe.rule.suppression != vision::Suppression::none;
  if (asked.conf) {
    if (own.conf > asked.conf || recipe.in_graph.conf) recipe.in_graph.conf = asked.conf;
    if (own.has_hidden_conf && *asked.conf < kHighestExportConf) {
      warn("conf", *asked.conf,
           "may have no effect: a score threshold inside the model cannot be changed");
    }
  }
  if (asked.iou && own.sets_iou) {
    recipe.in_graph.iou = asked.iou;
  } else if (asked.iou && !suppresses) {
    warn("iou", *asked.iou,
         own.has_nms
             ? "has no effect: the model's own NMS has an overlap that cannot be changed"
             : fmt::format("has no effect: the model and recipe {} do no NMS", recipe.name));
  }
  std::int64_t most = recipe.rule.max_candidates;
  if (rows > 0 && !suppresses) most = std::min(most, rows);
  if (own.most_boxes) most = std::min(most, *own.most_boxes);
  if (asked.max_det > most) {
    warn("max_det", *asked.max_det,
         fmt::format("has no effect past {}, which is the most that {} gives", most,
                     most == recipe.rule.max_candidates ? "output.max_candidates" : "the model"));
  }
  set_if(recipe.conf, asked.conf);
  set_if(recipe.iou, asked.iou);
  set_if(recipe.max_det, asked.max_det);
}

/// Warns of the keys in a user's recipe that this model leaves no room for.
void warn_of_idle_keys(const std::string& file, const Recipe& recipe, const Head& head,
                       const BoundHead& bound) {
  const auto warn = [&](std::string_view key, std::string_view why) {
    log(LogLevel::warning, "{}: {} has no effect: {}", file, key, why);
  };
  const vision::Size size = recipe.input.size;
  const vision::Size fixed = head.input.size;
  if (size.width > 0 && fixed.width > 0 && fixed.height > 0 &&
      (size.width != fixed.width || size.height != fixed.height)) {
    warn("input.size", fmt::format("the model takes only [{}, {}]", fixed.height, fixed.width));
  }
  if (recipe.rule.class_agnostic && recipe.rule.suppression == vision::Suppression::none) {
    warn("output.class_agnostic", "the recipe does no NMS");
  }
  if (recipe.rule.multi_label && bound.classes == 0) {
    warn("output.multi_label", "the model gives one class for a box");
  }
}

}  // namespace

void check_thresholds(const Thresholds& given, int most_detections) {
  check_fraction("conf", given.conf);
  check_fraction("iou", given.iou);
  if (const int wanted = given.max_det.value_or(1); wanted < 1 || wanted > most_detections) {
    fail("max_det is {}; expected 1 to {}", wanted, most_detections);
  }
}

std::shared_ptr<Detector::State> make_detector_state(const Engine& engine,
                                                     const DetectorOptions& options,
                                                     std::optional<int> usual_max_det) {
  check_thresholds({options.conf, options.iou, options.max_det}, kMostDetections);
  if (!options.labels.empty() && !options.labels_file.empty()) {
    fail("both labels and labels_file are given; expected one");
  }
  const Labels given_labels =
      options.labels_file.empty() ? Labels{options.labels} : read_label_file(options.labels_file);
  std::optional<Recipe> given;
  if (!options.recipe.empty()) given = load_recipe(options.recipe);

  const std::shared_ptr<Model> model = model_of(engine);
  return with_context(model->name(), [&] {
    const bool is_saved = !given && !model->recipe().empty();
    if (is_saved) given = with_context("its recipe", [&] { return parse_recipe(model->recipe()); });
    const Head head = head_of(*model, given ? given->input : Preprocessing{.multiple = 32});
    Recipe recipe = given ? std::move(*given) : choose_recipe(model->graph(), head);
    BoundHead bound = bind_head(model->graph(), head, recipe);
    if (!options.recipe.empty()) warn_of_idle_keys(options.recipe, recipe, head, bound);
    // The labels that were saved with a recipe fit it already.
    std::vector<std::string> labels = model->labels();
    if (!is_saved || labels.empty() || !given_labels.names.empty()) {
      labels = choose_labels(*model, bound, recipe, given_labels);
    }

    Thresholds asked = recipe.stated;
    set_if(asked.conf, options.conf);
    set_if(asked.iou, options.iou);
    set_if(asked.max_det, options.max_det);
    const ScoreOutput scores{static_cast<std::size_t>(bound.op.scores.tensor),
                             bound.op.scores.tensor == bound.op.boxes.tensor};
    set_if(recipe.max_det, usual_max_det);
    const int recipe_max_det = recipe.max_det;
    apply(asked, *model, final_rows(head, bound, recipe), recipe,
          find_graph_thresholds(model->graph(), scores));
    bound.op.capacity = std::max({kUsualCapacity, recipe_max_det, recipe.max_det});
    bound.op.dense_boxes = true;
    recipe.labels.clear();
    model->attach(recipe.to_toml(), labels);
    recipe.labels = std::move(labels);

    // A CPU gains nothing from a batch.
    const std::int64_t usual_batch = engine.device().is_cuda() ? kGpuBatch : 1;
    const std::int64_t batch =
        bound.one_image_only ? 1 : model->options().max_batch.value_or(usual_batch);
    ImageNetwork network(model, recipe.input, batch, [&](ImageGraph& wrapped) {
      set_graph_thresholds(wrapped.graph, scores, recipe.in_graph);
      bound.append_to(wrapped.graph, wrapped.table, wrapped.canvas);
    });
    if (bound.one_image_only && network.largest_batch() > 1) {
      fail<Unsupported>("the outputs {} do not say which of a batch's {} images a box is from",
                        head.text(), network.largest_batch());
    }
    log(LogLevel::info, "recipe: {}", recipe.name);
    return std::make_shared<Detector::State>(engine, std::move(recipe), std::move(network),
                                             bound.op.capacity);
  });
}

vision::ImageRow detection_row(vision::ImageRow row, const ImageNetwork& network,
                               vision::Size canvas, const Recipe& recipe) {
  network.preprocessing().place(row, {0, 0, row.width, row.height}, canvas);
  row.min_score = recipe.conf;
  row.max_overlap = recipe.iou;
  row.max_detections = recipe.max_det;
  return row;
}

}  // namespace foveal
