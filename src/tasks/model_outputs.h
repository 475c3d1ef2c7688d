#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model.h"
#include "tasks/image_input.h"

/// What a graph shows of its outputs' meaning. Heads bind a model by this.
namespace foveal {

/// False for null.
bool is_any(const Node* node, std::initializer_list<std::string_view> ops);
/// The node gives all the numbers of its first input, in another shape or type.
bool only_reshapes(const Node& node);

/// Whether the output has been through a softmax or a sigmoid.
bool ends_in_probabilities(const Graph& graph, std::size_t output);
/// The output called `name` or, if that is empty, the only one, else the only one of rank 2.
std::size_t choose_output(const Graph& graph, const std::string& name);
/// Ultralytics' `task`, or "".
std::string task_of(const Graph& graph);

/// An output's inferred shape, with the declared one's rank and columns where inference gave up.
Shape best_known_shape(const Value& inferred, const Value& declared);

/// A model's outputs for one picture.
struct ModelOutputs {
  ModelOutputs(const Model& model, const Preprocessing& preprocessing);

  const Graph& graph;
  ImageInput input;
  vision::Size canvas;
  /// Every shape is known but for what depends on the data, and a declared batch, which are -1.
  std::vector<Value> values;

  int size() const { return static_cast<int>(values.size()); }
  /// Empty if even the rank is unknown.
  Shape shape(int output) const { return values.at(output).shape.value_or(Shape{}); }
  /// -1 for an empty name. Throws InvalidInput if no output has it.
  int index_of(const std::string& name) const;
  /// `"boxes" [1,100,4], "scores" [1,100]`, for messages.
  std::string text() const;
};

}  // namespace foveal
