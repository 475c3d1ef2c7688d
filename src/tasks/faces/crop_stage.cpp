#include "tasks/faces/crop_stage.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/convert.h"
#include "core/error.h"
#include "core/log.h"
#include "core/shape.h"
#include "vision/crops.h"

namespace foveal::faces {
namespace {

using vision::Activation;

bool only_relabels(const Node& node) {
  return node.is("Identity") || node.is("Cast") || node.is("Reshape") || node.is("Flatten") ||
         node.is("Squeeze") || node.is("Unsqueeze");
}

/// Models converted from MXNet subtract the mean and scale the pixels themselves.
bool normalizes_itself(const Graph& graph) {
  const Uses uses(graph);
  const auto next = [&](ValueId id) -> const Node* {
    for (int index = uses.only_consumer(id); index >= 0;) {
      const Node& node = graph.nodes[index];
      if (!only_relabels(node)) return &node;
      index = uses.only_consumer(node.outputs[0]);
    }
    return nullptr;
  };
  const Node* first = graph.inputs.empty() ? nullptr : next(graph.inputs[0]);
  const Node* second = first != nullptr && first->is("Sub") ? next(first->outputs[0]) : nullptr;
  return second != nullptr && (second->is("Mul") || second->is("Div"));
}

bool ends_in_probabilities(const Graph& graph, std::size_t output) {
  const Uses uses(graph);
  for (int index = uses.producer(graph.outputs[output]); index >= 0;) {
    const Node& node = graph.nodes[index];
    if (!only_relabels(node)) return node.is("Softmax") || node.is("Sigmoid");
    index = uses.producer(node.inputs[0]);
  }
  return false;
}

std::string_view default_recipe(Stage stage, const Graph& graph) {
  switch (stage) {
    case Stage::landmarks:
      return "pfld";
    case Stage::attributes:
      return "ssrnet";
    case Stage::mask:
      return "classifier";
    default:
      return normalizes_itself(graph) ? "arcface-raw" : "arcface";
  }
}

Recipe recipe_for(Stage stage, const Model& model, const StageSetup& setup) {
  const std::string_view fallback = default_recipe(stage, model.graph());
  Recipe recipe =
      with_context(name_of(stage), [&] { return setup.load(fallback, Recipe::Task::embed); });
  recipe.warn_of_stage_keys(name_of(stage));
  log(LogLevel::info, "{}: {} with the recipe {}", name_of(stage), model.name(),
      setup.recipe.empty() ? fallback : setup.recipe);
  return recipe;
}

std::vector<std::size_t> outputs_for(Stage stage, const Model& model, const CropSpec& crop) {
  if (stage != Stage::attributes || !crop.output.empty()) {
    return {with_context(model.name(), [&] { return choose_output(model.graph(), crop); })};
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
      outputs_(outputs_for(stage, *model_, recipe_.crop)),
      gives_probabilities_(ends_in_probabilities(model_->graph(), outputs_.at(0))),
      network_(model_, recipe_, setup.options.max_batch.value_or(1),
               [this](Graph& graph, ValueId /*valid*/) { choose_outputs(graph); }) {}

void CropStage::choose_outputs(Graph& graph) const {
  std::vector<ValueId> chosen;
  chosen.reserve(outputs_.size());
  for (const std::size_t index : outputs_) chosen.push_back(graph.outputs[index]);
  if (stage_ == Stage::recognition) chosen = {vision::add_normalize(graph, chosen[0])};
  graph.outputs = std::move(chosen);
}

void CropStage::read(std::span<const Tensor> outputs, std::span<const vision::CropRequest> requests,
                     std::span<Face* const> faces) const {
  const Shape& shape = outputs[0].shape();
  const bool in_pairs = shape.size() == 2 ? shape[1] % 2 == 0 : shape.size() == 3 && shape[2] == 2;
  if (stage_ == Stage::landmarks && !in_pairs) {
    fail("the landmarks have the shape {}, expected x, y pairs", shape_text(shape));
  }
  std::vector<Tensor> tables;
  tables.reserve(outputs.size());
  for (const Tensor& output : outputs) tables.push_back(by_face(output, faces.size()));
  std::vector<std::span<const float>> rows(tables.size());
  for (std::size_t index = 0; index < faces.size(); ++index) {
    std::ranges::transform(tables, rows.begin(), [index](const Tensor& table) {
      const auto columns = static_cast<std::size_t>(table.shape()[1]);
      return table.values<const float>().subspan(index * columns, columns);
    });
    const std::span<const float> values = rows[0];
    Face& face = *faces[index];
    if (stage_ == Stage::landmarks) {
      read_landmarks(values, requests[index], face);
    } else if (stage_ == Stage::quality) {
      face.quality = std::reduce(values.begin(), values.end()) / static_cast<float>(values.size());
    } else if (stage_ == Stage::recognition) {
      face.vector.assign(values.begin(), values.end());
    } else if (stage_ == Stage::attributes) {
      read_attributes(rows, face);
    } else {
      face.mask = mask_probability(values);
    }
  }
}

void CropStage::read_landmarks(std::span<const float> values, const vision::CropRequest& request,
                               Face& face) const {
  const auto in_pixels = [&](float value, int side) {
    if (recipe_.crop.units == PointUnits::pixels) return value;
    const float fraction = recipe_.crop.units == PointUnits::centred ? (value + 1) / 2 : value;
    return fraction * static_cast<float>(side);
  };
  const vision::Size canvas = network_.canvas();
  std::vector<vision::Point> points;
  for (std::size_t at = 0; at < values.size(); at += 2) {
    points.push_back(
        {in_pixels(values[at], canvas.width), in_pixels(values[at + 1], canvas.height)});
  }
  network_.to_image(request, points);
  for (const vision::Point& point : points) face.landmarks.push_back({point.x, point.y});
}

void CropStage::read_attributes(std::span<const std::span<const float>> outputs, Face& face) const {
  const Graph& graph = model_->graph();
  const std::vector<std::string>& labels = recipe_.labels;
  std::size_t count = 0;
  for (const auto& values : outputs) count += values.size();
  if (!labels.empty() && labels.size() != count) {
    fail("the recipe has {} labels, but the model gives {} values", labels.size(), count);
  }
  for (std::size_t output = 0, label = 0; output < outputs.size(); ++output) {
    const std::string& name = graph[graph.outputs[outputs_[output]]].name;
    for (std::size_t at = 0; at < outputs[output].size(); ++at) {
      const std::string own = outputs[output].size() == 1 ? name : fmt::format("{}[{}]", name, at);
      const std::string& key = labels.empty() ? own : labels[label++];
      if (!face.attributes.emplace(key, outputs[output][at]).second) {
        fail("two attributes are named \"{}\"", key);
      }
    }
  }
}

float CropStage::mask_probability(std::span<const float> values) const {
  const bool is_single = values.size() == 1;
  const auto chosen = static_cast<std::size_t>(recipe_.crop.mask_class.value_or(is_single ? 0 : 1));
  if (chosen >= values.size()) {
    fail("mask_class is {}, but the model gives {} values", chosen, values.size());
  }
  const Activation for_logits = is_single ? Activation::sigmoid : Activation::softmax;
  const Activation activation =
      recipe_.crop.activation.value_or(gives_probabilities_ ? Activation::none : for_logits);
  if (activation == Activation::none) return values[chosen];
  if (activation == Activation::sigmoid) return vision::logistic(values[chosen]);
  float sum = 0;
  for (const float value : values) sum += std::exp(value - values[chosen]);
  return 1 / sum;
}

}  // namespace foveal::faces
