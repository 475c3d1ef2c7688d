#include "tasks/faces/mask_detector.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "core/convert.h"
#include "core/error.h"
#include "tasks/boxes.h"
#include "tasks/crops.h"
#include "tasks/predictor_state.h"
#include "tasks/recipe_choice.h"

namespace foveal::faces {
namespace {

constexpr int kMostMasks = 1000;
/// Low, because two detectors draw a face's box differently.
constexpr float kLeastOverlap = 0.3F;

Predictor detector_of(const Engine& engine, StageSetup& setup) {
  const DetectorOptions options = with_context(setup.origin, [&] {
    Settings& settings = setup.overrides;
    return DetectorOptions{.conf = settings.number("conf", 0, 1),
                           .iou = settings.number("iou", 0, 1)};
  });
  Recipe recipe = choose_recipe(*model_of(engine), setup.recipe, "detect");
  recipe.max_det = kMostMasks;
  return Predictor(make_predictor_state(engine, recipe, options));
}

int mask_class_of(StageSetup& setup, const vision::Decoding& rule) {
  const int second_class = (rule.background == 0 ? 2 : 1) + rule.class_offset;
  return with_context(setup.origin, [&] {
    Settings& settings = setup.overrides;
    const std::optional<int> given = settings.integer("mask_class", 0, 1 << 16);
    settings.refuse_unknown();
    return given.value_or(second_class);
  });
}

}  // namespace

bool MaskDetector::fits(const StageSetup& setup, const Graph& graph) {
  if (std::ranges::count(builtin_recipe_names("embed"), setup.recipe) > 0) return false;
  return std::ranges::any_of(
      graph.outputs, [&](ValueId id) { return graph[id].shape.value_or(Shape{}).size() == 3; });
}

MaskDetector::MaskDetector(const Engine& engine, StageSetup setup)
    : detector_(detector_of(engine, setup)),
      mask_class_(mask_class_of(setup, detector_.state().recipe.rule)) {}

Tensor MaskDetector::describe(std::span<const Image> images, std::span<const Result> faces) const {
  std::vector<Image> peopled;
  for (std::size_t index = 0; index < images.size(); ++index) {
    if (faces[index].size() > 0) peopled.push_back(images[index]);
  }
  const std::vector<Result> results = detector_(peopled);
  auto next = results.begin();
  std::vector<float> masks;
  for (const Result& own : faces) {
    if (own.size() == 0) continue;
    const Detections found = to_detections(*next++);
    for (const Box& face : boxes_in(own["boxes"])) masks.push_back(probability(face, found));
  }
  return make_tensor(masks);
}

float MaskDetector::probability(const Box& face, const Detections& found) const {
  float best = std::numeric_limits<float>::quiet_NaN();
  float most = kLeastOverlap;
  for (std::size_t index = 0; index < found.size(); ++index) {
    const float amount = vision::overlap(corners_of(face), corners_of(found.boxes[index]));
    if (amount <= most) continue;
    most = amount;
    const float score = found.scores[index];
    best = found.classes[index] == mask_class_ ? score : 1 - score;
  }
  return best;
}

}  // namespace foveal::faces
