#include "tasks/faces/crop_stage.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <numeric>
#include <utility>

#include "core/convert.h"
#include "core/error.h"
#include "core/log.h"
#include "core/shape.h"
#include "tasks/feeding/graph_scaling.h"
#include "tasks/model_outputs.h"
#include "vision/crops.h"

namespace foveal::faces {
namespace {

using vision::Activation;

std::string_view default_recipe(Stage stage, const Graph& graph) {
  switch (stage) {
    case Stage::landmarks:
      return "pfld";
    case Stage::attributes:
      return "ssrnet";
    case Stage::mask:
      return "classifier";
    default:
      return takes_raw_pixels(graph) ? "arcface-raw" : "arcface";
  }
}

Recipe recipe_for(Stage stage, const Model& model, const StageSetup& setup) {
  const std::string_view fallback = default_recipe(stage, model.graph());
  Recipe recipe = with_context(name_of(stage), [&] { return setup.load(fallback, "embed"); });
  follow_graph_scaling(model.graph(), recipe);
  recipe.warn_of_stage_keys(name_of(stage));
  log(LogLevel::info, "{}: {} with the recipe {}", name_of(stage), model.name(),
      setup.recipe.empty() ? fallback : setup.recipe);
  return recipe;
}

std::vector<std::size_t> outputs_for(Stage stage, const Model& model, const std::string& name) {
  if (stage != Stage::attributes || !name.empty()) {
    return {with_context(model.name(), [&] { return choose_output(model.graph(), name); })};
  }
  std::vector<std::size_t> all(model.graph().outputs.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

/// float32 [rows, values].
Tensor by_face(const Tensor& output, std::size_t faces) {
  if (output.size() == 0 || output.size() % faces != 0) {
    fail("an output has the shape {} for {} faces", shape_text(output.shape()), faces);
  }
  const auto rows = static_cast<std::int64_t>(faces);
  const auto columns = static_cast<std::int64_t>(output.size() / faces);
  Tensor floats = convert(output, DType::f32).reshaped({rows, columns});
  if (!std::ranges::all_of(floats.values<const float>(),
                           [](float v) { return std::isfinite(v); })) {
    fail<NumericError>("the model gave NaN or infinity");
  }
  return floats;
}

}  // namespace

CropStage::CropStage(Stage stage, std::shared_ptr<Model> model, const StageSetup& setup)
    : stage_(stage),
      model_(std::move(model)),
      recipe_(recipe_for(stage, *model_, setup)),
      outputs_(outputs_for(stage, *model_, recipe_.output)),
      gives_probabilities_(ends_in_probabilities(model_->graph(), outputs_.at(0))),
      network_(crop_network(model_, recipe_, setup.options.max_batch.value_or(1),
                            [this](ImageGraph& image) { choose_outputs(image.graph); })) {}

void CropStage::choose_outputs(Graph& graph) const {
  std::vector<ValueId> chosen;
  chosen.reserve(outputs_.size());
  for (const std::size_t index : outputs_) chosen.push_back(graph.outputs[index]);
  if (stage_ == Stage::recognition) chosen = {vision::add_normalize(graph, chosen[0])};
  graph.outputs = std::move(chosen);
}

Tensor CropStage::read(std::span<const Tensor> outputs,
                       std::span<const vision::CropRequest> requests, Column& column) const {
  const Shape& shape = outputs[0].shape();
  const bool in_pairs = shape.size() == 2 ? shape[1] % 2 == 0 : shape.size() == 3 && shape[2] == 2;
  if (stage_ == Stage::landmarks && !in_pairs) {
    fail("the landmarks have the shape {}, expected x, y pairs", shape_text(shape));
  }
  std::vector<Tensor> tables;
  tables.reserve(outputs.size());
  for (const Tensor& output : outputs) tables.push_back(by_face(output, requests.size()));
  if (stage_ == Stage::recognition) return tables[0];
  if (stage_ == Stage::landmarks) return read_landmarks(tables[0], requests);
  if (stage_ == Stage::attributes) return read_attributes(tables, column.names);
  std::vector<float> numbers;
  for (std::int64_t face = 0; face < std::ssize(requests); ++face) {
    const auto values = tables[0].rows(face, face + 1).values<const float>();
    const float mean =
        std::reduce(values.begin(), values.end()) / static_cast<float>(values.size());
    numbers.push_back(stage_ == Stage::quality ? mean : mask_probability(values));
  }
  return make_tensor(numbers);
}

Tensor CropStage::read_landmarks(const Tensor& table,
                                 std::span<const vision::CropRequest> requests) const {
  const auto in_pixels = [&](float value, int side) {
    if (recipe_.crop.units == PointUnits::pixels) return value;
    const float fraction = recipe_.crop.units == PointUnits::centred ? (value + 1) / 2 : value;
    return fraction * static_cast<float>(side);
  };
  const vision::Size canvas = network_.canvas();
  std::vector<float> points;
  for (std::int64_t face = 0; face < std::ssize(requests); ++face) {
    const vision::ImageRow row =
        vision::place_crop(requests[face], crop_rule(recipe_, canvas), canvas).row;
    const auto values = table.rows(face, face + 1).values<const float>();
    for (std::size_t at = 0; at < values.size(); at += 2) {
      const float x = in_pixels(values[at], canvas.width);
      const float y = in_pixels(values[at + 1], canvas.height);
      const vision::Point point =
          needs_points() ? vision::Point{row.warp[0] * x + row.warp[1] * y + row.warp[2],
                                         row.warp[3] * x + row.warp[4] * y + row.warp[5]}
                         : vision::to_image(row, {x, y});
      points.insert(points.end(), {point.x, point.y});
    }
  }
  return make_tensor(points, {table.shape()[0], table.shape()[1] / 2, 2});
}

Tensor CropStage::read_attributes(std::span<const Tensor> tables,
                                  std::vector<std::string>& names) const {
  const Graph& graph = model_->graph();
  const std::vector<std::string>& labels = recipe_.labels;
  std::size_t count = 0;
  for (const Tensor& table : tables) count += table.shape()[1];
  if (!labels.empty() && labels.size() != count) {
    fail("the recipe has {} labels, but the model gives {} values", labels.size(), count);
  }
  // Each attribute's table and column, in the order of their names.
  std::map<std::string, std::pair<const Tensor*, std::int64_t>> places;
  for (std::size_t output = 0; output < tables.size(); ++output) {
    const std::string& name = graph[graph.outputs[outputs_[output]]].name;
    const std::int64_t width = tables[output].shape()[1];
    for (std::int64_t at = 0; at < width; ++at) {
      const std::string own = width == 1 ? name : fmt::format("{}[{}]", name, at);
      const std::string& key = labels.empty() ? own : labels[places.size()];
      if (!places.try_emplace(key, &tables[output], at).second) {
        fail("two attributes are named \"{}\"", key);
      }
    }
  }
  const std::int64_t faces = tables[0].shape()[0];
  Tensor values(DType::f32, {faces, std::ssize(places)});
  for (const auto& [name, place] : places) {
    const auto& [table, at] = place;
    for (std::int64_t face = 0; face < faces; ++face) {
      values.values<float>()[face * count + names.size()] =
          table->values<const float>()[face * table->shape()[1] + at];
    }
    names.push_back(name);
  }
  return values;
}

float CropStage::mask_probability(std::span<const float> values) const {
  const bool is_single = values.size() == 1;
  const auto chosen = static_cast<std::size_t>(recipe_.crop.mask_class.value_or(is_single ? 0 : 1));
  if (chosen >= values.size()) {
    fail("mask_class is {}, but the model gives {} values", chosen, values.size());
  }
  const Activation for_logits = is_single ? Activation::sigmoid : Activation::softmax;
  const Activation activation =
      recipe_.activation.value_or(gives_probabilities_ ? Activation::none : for_logits);
  if (activation == Activation::none) return values[chosen];
  if (activation == Activation::sigmoid) return vision::logistic(values[chosen]);
  float sum = 0;
  for (const float value : values) sum += std::exp(value - values[chosen]);
  return 1 / sum;
}

}  // namespace foveal::faces
