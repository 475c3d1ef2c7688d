#include "tasks/faces/mask_detector.h"

#include <algorithm>

#include "core/error.h"
#include "tasks/crop_network.h"
#include "tasks/detector_state.h"

namespace foveal::faces {
namespace {

constexpr int kMostMasks = 1000;
/// Low, because two detectors draw a face's box differently.
constexpr float kLeastOverlap = 0.3F;

Detector detector_of(StageSetup& setup) {
  const DetectorOptions options = with_context(setup.origin, [&] {
    Settings& settings = setup.overrides;
    return DetectorOptions{.recipe = setup.recipe,
                           .conf = settings.number("conf", 0, 1),
                           .iou = settings.number("iou", 0, 1)};
  });
  return Detector(make_detector_state(Engine(setup.model, setup.options), options, kMostMasks));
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
  if (std::ranges::count(builtin_recipe_names(Recipe::Task::embed), setup.recipe) > 0) return false;
  return std::ranges::any_of(
      graph.outputs, [&](ValueId id) { return graph[id].shape.value_or(Shape{}).size() == 3; });
}

MaskDetector::MaskDetector(StageSetup setup)
    : detector_(detector_of(setup)),
      mask_class_(mask_class_of(setup, detector_.state()->recipe.rule)) {}

void MaskDetector::describe(std::span<const Image> images,
                            std::span<std::vector<Face>* const> faces) const {
  const std::vector<Detections> found = detector_(images);
  for (std::size_t image = 0; image < images.size(); ++image) {
    for (Face& face : *faces[image]) face.mask = probability(face.box, found[image]);
  }
}

std::optional<float> MaskDetector::probability(const Box& face, const Detections& found) const {
  std::optional<float> best;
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
