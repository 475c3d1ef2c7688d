#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace foveal {

using Attributes = decltype(Node::attributes);

/// Adds nodes and constants to a graph, in order:
///
///     GraphBuilder make(graph, "head");
///     graph.outputs = {make.add("Sigmoid", {graph.outputs[0]})};
///
/// To change the nodes that are there, use an Editor.
class GraphBuilder {
 public:
  /// Where new nodes go: after the graph's own, or in front of them.
  enum class Place : std::uint8_t { back, front };

  /// What it makes is named "<scope>/<operator>".
  GraphBuilder(Graph& graph, std::string scope, Place place = Place::back);
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;
  virtual ~GraphBuilder() = default;

  Graph& graph() const { return graph_; }
  /// Of the nodes that add() makes. At first it is the graph's own, or 13 if it has none.
  int opset() const { return opset_; }
  void use_opset(int opset) { opset_ = opset; }

  ValueId constant(Tensor tensor);
  ValueId ints(const std::vector<std::int64_t>& values);
  /// A constant of rank 0.
  ValueId number(double value, DType dtype = DType::f32);

  /// Adds one of ONNX's operators, and returns its output.
  ValueId add(std::string op, std::vector<ValueId> inputs, Attributes attributes = {});
  std::vector<ValueId> add_native(std::string op, std::vector<ValueId> inputs,
                                  Attributes attributes = {}, std::size_t outputs = 1);
  /// Adds a node of any domain with new outputs, one for each that it has, and returns them.
  std::vector<ValueId> add_copy(Node node);
  /// Adds a node with the outputs that it has. It gets a name if it has none.
  virtual void insert(Node node);

  /// Takes every node out of the graph, to build it again. Its values stay. Not for an Editor.
  std::vector<Node> take_nodes();

 protected:
  void use_scope(const std::string& scope) { scope_ = scope; }

 private:
  Graph& graph_;
  std::string scope_;
  int opset_;
  /// With Place::front, how many nodes it has added.
  std::optional<std::ptrdiff_t> in_front_;
};

}  // namespace foveal
