#include "tasks/heads/box_extras.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "core/shape.h"
#include "tasks/metadata.h"
#include "tasks/payloads.h"

namespace foveal {
namespace {

using vision::Instance;
using vision::MaskKind;

bool has_masks(const ExtrasSpec& extras) {
  return extras.mask_kind.value_or(MaskKind::none) != MaskKind::none;
}

int keypoint_columns(const ExtrasSpec& extras) {
  return extras.keypoint_shape ? (*extras.keypoint_shape)[0] * (*extras.keypoint_shape)[1] : 0;
}

/// The named output, or else the only one with four axes or more, or failing that with three.
int find_planes(const ModelOutputs& outputs, const Recipe& recipe) {
  if (!recipe.extras.masks.empty()) return outputs.index_of(recipe.extras.masks);
  const std::size_t least_rank = recipe.extras.mask_kind == MaskKind::prototypes ? 4 : 3;
  std::vector<int> found;
  for (int output = 0; output < outputs.size(); ++output) {
    if (outputs.shape(output).size() >= least_rank) found.push_back(output);
  }
  const auto is_flat = [&](int output) { return outputs.shape(output).size() == 3; };
  if (!std::ranges::all_of(found, is_flat)) std::erase_if(found, is_flat);
  if (found.size() == 1) return found[0];
  fail("the outputs {} do not say which has the masks; set output.masks", outputs.text());
}

int prototype_count(const ModelOutputs& outputs, const Recipe& recipe) {
  if (recipe.extras.mask_kind != MaskKind::prototypes) return 0;
  const Shape shape = outputs.shape(find_planes(outputs, recipe));
  if (shape.size() != 4 || shape[1] < 1 || shape[1] > kMostPrototypes) {
    fail("the prototypes are {}; expected [B,P,h,w], with P up to {}", shape_text(shape),
         kMostPrototypes);
  }
  return static_cast<int>(shape[1]);
}

/// The smallest upright box around a rotated one.
vision::Corners hull_of(const std::array<float, 5>& rotated) {
  const auto [x, y, width, height, angle] = rotated;
  const float cosine = std::cos(angle);
  const float sine = std::sin(angle);
  return vision::from_centre(x, y, std::abs(width * cosine) + std::abs(height * sine),
                             std::abs(width * sine) + std::abs(height * cosine));
}

std::array<float, 5> rotated_box(const Instance& one) {
  const vision::Corners box = one.box;
  return {(box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2, box.x2 - box.x1, box.y2 - box.y1,
          one.angle};
}

}  // namespace

void extras_from_metadata(const ModelOutputs& outputs, Recipe& recipe) {
  ExtrasSpec& extras = recipe.extras;
  const std::string task = task_of(outputs.graph);
  if (recipe.head.columns.empty()) return;
  if (task == "segment" && !extras.mask_kind && outputs.size() > 1) {
    extras.mask_kind = MaskKind::prototypes;
  }
  if (task == "pose" && !extras.keypoint_shape) {
    const std::vector<double> shape = metadata_numbers(outputs.graph.metadata, "kpt_shape");
    if (!shape.empty()) extras.keypoint_shape = to_keypoint_shape(shape, "metadata \"kpt_shape\"");
  }
  if (task == "obb" && !extras.rotated) {
    extras.rotated = true;
    recipe.rule.coding = vision::BoxCoding::centre;
  }
}

int extra_columns(const ModelOutputs& outputs, const Recipe& recipe) {
  const ExtrasSpec& extras = recipe.extras;
  const std::string& boxes = outputs.values[std::max(outputs.index_of(recipe.head.boxes), 0)].name;
  const auto beside_boxes = [&](const ExtraColumns& place, int count) {
    return (place.output.empty() || place.output == boxes) && !place.column ? count : 0;
  };
  return beside_boxes(extras.coefficients, prototype_count(outputs, recipe)) +
         beside_boxes(extras.keypoints, keypoint_columns(extras)) +
         beside_boxes(extras.angle, extras.rotated.value_or(false) ? 1 : 0);
}

BoxExtras::BoxExtras(const ModelOutputs& outputs, const Recipe& recipe, const BoxLayout& layout) {
  const ExtrasSpec& extras = recipe.extras;
  std::vector<int> at_end;
  const auto locate = [&](const ExtraColumns& place, int count) -> OutputPlace {
    if (count == 0) return {};
    const int output =
        place.output.empty() ? layout.boxes.outputs[0] : outputs.index_of(place.output);
    if (!place.column) {
      if (std::ranges::count(at_end, output) > 0) {
        fail(
            "two things are at the end of \"{}\"; give the column of one, such as "
            "output.keypoints_column",
            outputs.values[output].name);
      }
      at_end.push_back(output);
    }
    return {{output}, place.column.value_or(-count)};
  };
  angle_ = locate(extras.angle, extras.rotated.value_or(false) ? 1 : 0);
  keypoints_ = locate(extras.keypoints, keypoint_columns(extras));
  coefficients_ = locate(extras.coefficients, prototype_count(outputs, recipe));
  rule_ = {.units = layout.rule.units, .clip = layout.rule.clip && !angle_.exists()};
  if (keypoints_.exists()) {
    rule_.points = (*extras.keypoint_shape)[0];
    rule_.point_columns = (*extras.keypoint_shape)[1];
    rule_.point_logits = extras.keypoint_activation == vision::Activation::sigmoid;
  }
  if (has_masks(extras)) {
    planes_ = {{find_planes(outputs, recipe)}};
    rule_.masks = *extras.mask_kind;
    const bool are_probabilities =
        rule_.masks == MaskKind::box || (rule_.masks == MaskKind::picture &&
                                         ends_in_probabilities(outputs.graph, planes_.outputs[0]));
    rule_.mask_threshold = extras.mask_threshold.value_or(are_probabilities ? 0.5F : 0);
  }

  const auto refuse = [](bool is_so, std::string_view what) {
    if (is_so) fail<Unsupported>("the recipe asks for {}, which foveal cannot decode", what);
  };
  refuse(exist() && layout.boxes.outputs.size() > 1, "masks, keypoints or angles for each level");
  refuse(keypoints_.exists() && vision::is_on_grid(layout.rule.coding), "keypoints on a grid");
  refuse(angle_.exists() && planes_.exists(), "masks of rotated boxes");
  // Stretching turns a rotated rectangle into a parallelogram.
  refuse(angle_.exists() && recipe.input.fit == Fit::stretch,
         "rotated boxes with fit = \"stretch\"");
  refuse(angle_.exists() && layout.rule.multi_label &&
             layout.rule.suppression != vision::Suppression::none,
         "NMS of rotated boxes with multi_label");
}

std::vector<Column> BoxExtras::columns() const {
  std::vector<Column> added;
  if (angle_.exists()) added.push_back({"rotated", "rotated", Column::Kind::rotated_box});
  if (keypoints_.exists()) {
    added.push_back({"keypoints", "keypoints", Column::Kind::keypoints, {"x", "y"}});
    if (rule_.point_columns > 2) added.back().names.emplace_back("score");
  }
  if (planes_.exists()) added.push_back({"masks", "mask", Column::Kind::mask});
  return added;
}

vision::Instances BoxExtras::prepare(const Graph& graph, vision::Detect& detect) const {
  const auto field = [&](const OutputPlace& place) -> vision::Field {
    return {place.exists() ? graph.outputs.at(place.outputs[0]) : kNoValue, place.column};
  };
  detect.angle = field(angle_);
  if (exist()) detect.rule.clip = false;
  return {.boxes = detect.boxes.tensor,
          .columns_first = detect.columns_first,
          .angle = detect.angle,
          .keypoints = field(keypoints_),
          .coefficients = field(coefficients_),
          .planes = field(planes_).tensor,
          .rule = rule_};
}

PayloadSize BoxExtras::payload_size(const vision::ImageRow& row) const {
  const std::int64_t words = planes_.exists() ? vision::words_in({0, 0, row.width, row.height}) : 0;
  return {vision::kHeaderBytes,
          vision::masks_offset(rule_.points, row.max_detections) + 4 * words * row.max_detections};
}

MaskBits BoxExtras::mask_bits(const Tensor& payload) const {
  if (!planes_.exists()) return {};
  const vision::PayloadHeader header = header_of(payload);
  return {header.width, header.height, payload_part(payload, 0, DType::u32, {header.bytes / 4})};
}

std::vector<Tensor> BoxExtras::read(const Tensor& payload) const {
  const std::int64_t count = header_of(payload).count;
  const auto* instances = static_cast<const std::byte*>(payload.data()) + vision::kHeaderBytes;
  const std::byte* points = instances + count * sizeof(Instance);
  std::vector<Tensor> tensors{
      {DType::f32, {count, 4}}, {DType::f32, {count}}, {DType::i32, {count}}};
  if (angle_.exists()) tensors.emplace_back(DType::f32, Shape{count, 5});
  if (keypoints_.exists()) tensors.emplace_back(DType::f32, Shape{count, rule_.points, 3});
  if (planes_.exists()) tensors.emplace_back(DType::i32, Shape{count, 5});

  const MaskBits bits = mask_bits(payload);
  std::int64_t kept = 0;
  for (std::int64_t slot = 0; slot < count; ++slot) {
    Instance one{};
    std::memcpy(&one, instances + slot * sizeof one, sizeof one);
    const auto [x, y, width, height] = one.window;
    // As Ultralytics does. Other libraries keep such a detection.
    if (rule_.masks == MaskKind::prototypes &&
        Mask(bits, {x, y, width, height}, one.first_word).empty()) {
      continue;
    }
    auto column = tensors.begin();
    const auto put = [&](const void* value) {
      const std::size_t bytes = column->bytes() / count;
      std::memcpy(static_cast<std::byte*>((column++)->data()) + kept * bytes, value, bytes);
    };
    const std::array rotated = rotated_box(one);
    const vision::Corners box = angle_.exists() ? hull_of(rotated) : one.box;
    const std::array place{x, y, width, height, static_cast<int>(one.first_word)};
    put(&box);
    put(&one.score);
    put(&one.class_id);
    if (angle_.exists()) put(rotated.data());
    if (keypoints_.exists()) put(points + slot * rule_.points * sizeof(vision::Keypoint));
    if (planes_.exists()) put(place.data());
    ++kept;
  }
  if (kept == count) return tensors;
  for (Tensor& values : tensors) values = values.rows(0, kept);
  return tensors;
}

}  // namespace foveal
