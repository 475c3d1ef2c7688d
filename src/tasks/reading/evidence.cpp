#include "tasks/reading/evidence.h"

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "core/text.h"
#include "graph/passes/canonicalize.h"
#include "graph/passes/passes.h"
#include "graph/propagate.h"
#include "tasks/feeding/config_files.h"
#include "tasks/feeding/feeding.h"
#include "tasks/feeding/json_fields.h"
#include "tasks/metadata.h"
#include "tasks/model_outputs.h"
#include "tasks/reading/probe_picture.h"
#include "tasks/side_inputs.h"

namespace foveal::reading {
namespace {

/// The size of a transformer whose export leaves it open, but which takes no other.
constexpr vision::Size kBackboneCanvas{224, 224};
constexpr int kLargestStride = 32;

/// Shapes need only arithmetic on a few numbers. The tracer follows larger constants by itself.
std::vector<Tensor> evaluate_sizes(const Node& node, std::span<const Tensor* const> inputs) {
  constexpr std::size_t kMostSizes = 64;
  const auto is_large = [](const Tensor* input) {
    return input != nullptr && input->size() > kMostSizes;
  };
  if (node.op.ends_with("QuantizeLinear") || std::ranges::any_of(inputs, is_large)) {
    throw Unsupported("not a size");
  }
  return cpu::evaluate(node, inputs);
}

/// Each input's shape for the batch that the model fixes, or else for one picture.
std::vector<Shape> batch_shapes(const Graph& graph, const ImageInput& input, vision::Size canvas) {
  std::vector<Shape> shapes = row_shapes(graph, input, canvas);
  for (std::size_t index = 0; index < shapes.size(); ++index)
    shapes[index][0] = std::max(shapes[index][0], graph[graph.inputs[index]].shape.value()[0]);
  return shapes;
}

Graph traceable_graph(Graph graph, const ImageInput& input, vision::Size canvas) {
  const std::vector<Shape> shapes = batch_shapes(graph, input, canvas);
  for (std::size_t index = 0; index < shapes.size(); ++index) {
    Value& value = graph[graph.inputs[index]];
    if (index != input.index && side_input_of(value) != SideInput::mask) {
      value.constant = side_input_values(value, shapes[index], canvas);
    }
    value.shape = shapes[index];
  }
  propagate(graph, evaluate_sizes);
  if (is_quantized(graph)) {
    expand_quantized_ops(graph);
    undo_dynamic_quantization(graph);
    propagate(graph, evaluate_sizes);
  }
  return graph;
}

std::string model_type_in(const Metadata& metadata, const Json& config) {
  if (metadata.contains(kRfDetrKey)) return "rf_detr";
  const auto description = metadata.find("description");
  if (description == metadata.end()) return text_of(config, "model_type");
  const bool is_detr = ascii_lower(description->second).find("detr") != std::string::npos;
  return is_detr ? "rt_detr" : text_of(config, "model_type");
}

}  // namespace

Statements::Statements(const Model& model, const Request& request)
    : task(task_of(model.graph())),
      classes(std::ssize(metadata_labels(model.graph().metadata).names)),
      is_end_to_end(declares_end_to_end(model.graph().metadata)) {
  const ConfigFiles files(model);
  const Json& config = files.config;
  feeding = json_text(files.processor) + json_text(timm_settings(config));
  model_type = model_type_in(model.graph().metadata, config);
  is_multi_label = text_of(config, "problem_type") == "multi_label_classification";
  if (classes == 0) {
    const Json& names = field_of(config, "id2label");
    const double count = as_number(field_of(config, "num_classes")).value_or(0);
    classes = names.is_structured() ? std::ssize(names)
                                    : static_cast<std::int64_t>(std::clamp(count, 0.0, 1e9));
    classes_source = kConfig;
  }
  Preprocessing sizing{.size = request.size, .multiple = kLargestStride};
  // Only transformers' own file is known to mean the network's input by this key.
  const double side =
      config.contains("model_type") ? as_number(field_of(config, "image_size")).value_or(0) : 0;
  if (request.size.width > 0) {
    sizing.size_is_asked = true;
  } else if (side >= 1 && side <= kLongestInputSide) {
    sizing = {.size = {static_cast<int>(side), static_cast<int>(side)}};
  }
  canvas = usual_canvas(model, require_image_input(model.graph()), sizing);
}

std::string Statements::text() const {
  return fmt::format("{:?} {} {} {} {} {:?} {}x{} {}", task, classes, classes_source, is_end_to_end,
                     is_multi_label, model_type, canvas.height, canvas.width, feeding);
}

Evidence::Evidence(const Model& model, const Request& request, const Statements& statements)
    : model_(model),
      request_(request),
      statements_(statements),
      input_(require_image_input(model.graph())),
      canvas_(statements.canvas) {
  try {
    graph_ = traceable_graph(model.graph(), input_, canvas_);
  } catch (const InvalidInput&) {
    if (input_.size.width > 0 || input_.size.height > 0 || request.task == "detect") throw;
    canvas_ = kBackboneCanvas;
    graph_ = traceable_graph(model.graph(), input_, canvas_);
  }
  for (std::size_t output = 0; output < graph_.outputs.size(); ++output) {
    shapes_.push_back(best_known_shape(graph_[graph_.outputs[output]],
                                       model.graph()[model.graph().outputs[output]]));
  }
  tracer_.emplace(graph_);
}

bool Evidence::is_real(int output) const {
  return is_float(graph_[graph_.outputs.at(output)].dtype.value_or(DType::f32));
}

const std::string& Evidence::name(int output) const {
  return model_.graph()[model_.graph().outputs.at(output)].name;
}

bool Evidence::is_called(int output, std::initializer_list<std::string_view> words) const {
  const std::string lower = ascii_lower(name(output));
  return std::ranges::any_of(
      words, [&](std::string_view word) { return lower.find(word) != std::string::npos; });
}

std::vector<int> Evidence::candidates() const {
  std::vector<int> all;
  for (int output = 0; output < outputs(); ++output) {
    if (name(output) == request_.output) return {output};
    all.push_back(output);
  }
  return all;
}

std::string Evidence::text() const {
  std::vector<std::string> parts(outputs());
  for (int output = 0; output < outputs(); ++output)
    parts[output] = fmt::format("\"{}\" {}", name(output), shape_text(shape(output)));
  return fmt::format("{}", fmt::join(parts, ", "));
}

bool Evidence::has_operator(std::string_view op) const {
  return std::ranges::count(graph_.nodes, op, &Node::op) > 0;
}

const Tensor* Evidence::probe(int output, std::string_view recipe) {
  if (!request_.may_probe) return nullptr;
  if (!probed_) {
    probed_.emplace();
    try {
      Recipe feeding = builtin_recipe(recipe);
      read_preprocessing(model_, feeding);
      const Graph& graph = model_.graph();
      std::vector<Tensor> inputs;
      for (const Shape& shape : batch_shapes(graph, input_, canvas_)) {
        inputs.push_back(
            inputs.size() == input_.index
                ? probe_input(input_, shape, feeding.input)
                : side_input_values(graph[graph.inputs[inputs.size()]], shape, canvas_));
      }
      // On the CPU, whatever the model's device: a GPU would have to build a second plan.
      const auto executor = cpu::make_backend({})->compile(graph, nullptr)->create_executor();
      for (const Tensor& result : executor->run({.inputs = inputs}))
        probed_->push_back(convert(result, DType::f32));
    } catch (const Error& error) {
      probe_error_ = error.what();
    }
  }
  return output < std::ssize(*probed_) ? &(*probed_)[output] : nullptr;
}

}  // namespace foveal::reading
