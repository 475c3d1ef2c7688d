#include "tasks/model_outputs.h"

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/inference.h"
#include "graph/ops/op_info.h"

namespace foveal {
namespace {

const Node* source_of(const Graph& graph, const Uses& uses, ValueId id) {
  while (id != kNoValue && uses.producer(id) >= 0) {
    const Node* node = &graph.nodes[uses.producer(id)];
    if (!only_reshapes(*node) && !is_any(node, {"QuantizeLinear", "DequantizeLinear"})) return node;
    id = node->input(0);
  }
  return nullptr;
}

}  // namespace

bool is_any(const Node* node, std::initializer_list<std::string_view> ops) {
  return node != nullptr && std::ranges::find(ops, node->op) != ops.end();
}

bool only_reshapes(const Node& node) {
  return op_info(node).kind == OpKind::reshape || is_any(&node, {"Identity", "Cast", "Transpose"});
}

bool ends_in_probabilities(const Graph& graph, std::size_t output) {
  return is_any(source_of(graph, Uses(graph), graph.outputs.at(output)), {"Softmax", "Sigmoid"});
}

std::size_t choose_output(const Graph& graph, const std::string& name) {
  std::vector<std::string> names;
  std::vector<std::size_t> fitting;
  for (const ValueId id : graph.outputs) {
    const Value& output = graph[id];
    const bool is_plain = graph.outputs.size() == 1 || (output.shape && output.shape->size() == 2);
    if (name.empty() ? is_plain : output.name == name) fitting.push_back(names.size());
    names.push_back(output.name);
  }
  if (fitting.size() == 1) return fitting[0];
  if (!name.empty()) fail("there is no output \"{}\" among {}", name, names);
  fail("the model has the outputs {}: set \"output\" in a recipe to the one to read", names);
}

std::string task_of(const Graph& graph) {
  const auto found = graph.metadata.find("task");
  return found != graph.metadata.end() ? found->second : "";
}

Shape best_known_shape(const Value& inferred, const Value& declared) {
  const Shape stated = declared.shape.value_or(Shape{});
  Shape shape = inferred.shape.value_or(stated);
  if (!shape.empty() && shape.size() == stated.size() && shape.back() < 0)
    shape.back() = stated.back();
  return shape;
}

ModelOutputs::ModelOutputs(const Model& model, const Preprocessing& preprocessing)
    : graph(model.graph()),
      input(require_image_input(graph)),
      canvas(usual_canvas(model, input, preprocessing)) {
  std::vector<Shape> shapes = row_shapes(graph, input, canvas);
  for (const ValueId id : graph.outputs) values.push_back(graph[id]);
  // Declared shapes save a pass over the graph at every start. Detect checks the real ones.
  const bool sized = input.size.width > 0 && input.size.height > 0;
  const auto is_settled = [&](const Value& output) {
    const Shape shape = output.shape.value_or(Shape{});
    return output.dtype && !shape.empty() && (sized || shape.size() < 3) &&
           std::all_of(shape.begin() + 1, shape.end(), [](std::int64_t size) { return size > 0; });
  };
  if (std::ranges::all_of(values, is_settled)) return;
  for (std::size_t index = 0; index < shapes.size(); ++index) {
    shapes[index][0] = std::max(shapes[index][0], graph[graph.inputs[index]].shape.value()[0]);
  }
  const Graph specialized = specialize(graph, shapes, cpu::evaluate);
  for (std::size_t index = 0; index < values.size(); ++index) {
    values[index] = specialized[specialized.outputs[index]];
    values[index].shape = best_known_shape(values[index], graph[graph.outputs[index]]);
    values[index].name = graph[graph.outputs[index]].name;
  }
}

int ModelOutputs::index_of(const std::string& name) const {
  if (name.empty()) return -1;
  const auto found = std::ranges::find(values, name, &Value::name);
  if (found == values.end()) fail("no output is called \"{}\"", name);
  return static_cast<int>(found - values.begin());
}

std::string ModelOutputs::text() const {
  std::vector<std::string> parts(values.size());
  for (int output = 0; output < size(); ++output) {
    parts[output] = fmt::format("\"{}\" {}", values[output].name, shape_text(shape(output)));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace foveal
