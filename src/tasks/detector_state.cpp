#include "tasks/detector_state.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "tasks/head.h"
#include "tasks/labels.h"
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

void apply(const DetectorOptions& options, Recipe& recipe) {
  if (options.iou && recipe.rule.suppression == kernels::Suppression::none) {
    log(LogLevel::info, "iou has no effect: recipe {} does no NMS of its own", recipe.name);
  }
  set_if(recipe.conf, options.conf);
  set_if(recipe.iou, options.iou);
  set_if(recipe.max_det, options.max_det);
}

/// How many labels name every class that can be reported, or 0 if nothing says.
std::size_t labels_needed(const Graph& graph, const BoundHead& bound, const Recipe& recipe) {
  if (bound.classes == 0) return metadata_labels(graph.metadata).size();
  return std::max(bound.classes + recipe.rule.class_offset - (recipe.head.background_last ? 1 : 0),
                  0);
}

bool names_background(std::string label) {
  std::ranges::transform(label, label.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  std::erase(label, '_');
  return label == "background" || label == "bg" || label == "n/a" || label == "unlabeled";
}

std::vector<std::string> choose_labels(const Model& model, const BoundHead& bound,
                                       const Recipe& recipe, std::vector<std::string> labels) {
  std::string_view source = "the label list";
  if (labels.empty()) labels = recipe.labels;
  if (labels.empty()) labels = model.labels();
  if (labels.empty()) {
    labels = metadata_labels(model.graph().metadata);
    source = "the metadata";
  }
  const std::size_t needed = labels_needed(model.graph(), bound, recipe);
  if (labels.empty()) {
    labels = config_labels(model.name());
    if (labels.size() != needed) return {};
  }
  if (labels.empty()) return labels;
  const std::size_t given = labels.size();

  // Some lists name the background and some do not.
  const bool named_first = names_background(labels.front());
  if (recipe.rule.class_offset == -1 && named_first) labels.erase(labels.begin());
  if (recipe.rule.background == 0 && recipe.rule.class_offset == 0 && !named_first &&
      labels.size() != needed) {
    labels.insert(labels.begin(), "background");
  }
  if (recipe.head.background_last && labels.size() == needed + 1) labels.pop_back();
  if (needed > 0 && labels.size() != needed && (bound.classes > 0 || source != "the metadata")) {
    fail("{} has {} names, but the model has {} classes under recipe {}", source, given, needed,
         recipe.name);
  }
  return labels;
}

}  // namespace

std::shared_ptr<Detector::State> make_detector_state(const Engine& engine,
                                                     std::optional<Recipe> given,
                                                     const DetectorOptions& detector_options) {
  check_fraction("conf", detector_options.conf);
  check_fraction("iou", detector_options.iou);
  if (const int wanted = detector_options.max_det.value_or(1);
      wanted < 1 || wanted > kMostDetections) {
    fail("max_det is {}; expected 1 to {}", wanted, kMostDetections);
  }
  if (!given && !detector_options.recipe.empty()) given = load_recipe(detector_options.recipe);

  const std::shared_ptr<Model> model = model_of(engine);
  return with_context(model->name(), [&] {
    if (const std::string saved = model->recipe(); !given && !saved.empty()) {
      given = with_context("its recipe", [&] { return parse_recipe(saved); });
    }
    const Head head = head_of(*model, given ? given->input : Preprocessing{.multiple = 32});
    Recipe recipe = given ? std::move(*given) : choose_recipe(model->graph(), head);
    BoundHead bound = bind_head(model->graph(), head, recipe);
    bound.op.capacity =
        std::max({kUsualCapacity, recipe.max_det, detector_options.max_det.value_or(0)});
    bound.op.dense_boxes = true;
    std::vector<std::string> labels = choose_labels(*model, bound, recipe, detector_options.labels);
    apply(detector_options, recipe);
    recipe.labels.clear();
    model->attach(recipe.to_toml(), labels);
    recipe.labels = std::move(labels);

    // A CPU gains nothing from a batch.
    const std::int64_t usual_batch = engine.device().is_cuda() ? kGpuBatch : 1;
    const std::int64_t batch =
        bound.one_image_only ? 1 : model->options().max_batch.value_or(usual_batch);
    ImageNetwork network(model, recipe.input, batch, [&](ImageGraph& wrapped) {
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

}  // namespace foveal
