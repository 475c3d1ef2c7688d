#pragma once

#include <deque>
#include <functional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace foveal {

using Attributes = decltype(Node::attributes);

/// Rewrites a graph a node at a time, in order. A pass matches backwards from the node in hand and
/// changes only that one; what it no longer reads is removed afterwards.
class Editor {
 public:
  using Pass = std::function<void(Editor& editor, Node& node)>;
  static void run(Graph& graph, const Pass& pass);

  Graph& graph() const { return graph_; }
  /// The opset of the nodes that add() makes.
  int opset() const { return opset_; }

  /// Null unless a node makes `id`, and is ONNX's `op` if that is given.
  const Node* producer(ValueId id, std::string_view op = {}) const;
  /// When the pass began, one node read `id` and it was no output of the graph.
  bool is_read_once(ValueId id) const;
  bool is_unused(ValueId id) const;
  /// The value of a constant that has one element.
  std::optional<double> scalar(ValueId id) const;

  ValueId constant(Tensor tensor);
  ValueId ints(const std::vector<std::int64_t>& values);
  /// Puts a node in front of the one in hand, under the same name, and returns its output.
  ValueId add(std::string op, std::vector<ValueId> inputs, Attributes attributes = {});
  /// Puts a copy of a node, of any domain, in front of the one in hand, and returns its new
  /// outputs.
  std::vector<ValueId> add_copy(Node node);
  /// What `make` gave the first time that this pass asked it about `id`.
  ValueId once(ValueId id, const std::function<ValueId()>& make);
  /// Makes the node in hand another operator, with the same name and first output.
  void become(std::string op, std::vector<ValueId> inputs, Attributes attributes = {});
  /// Gives `sources` to the readers of the outputs of the node in hand.
  void forward(const std::vector<ValueId>& sources);

 private:
  explicit Editor(Graph& graph);
  void keep(Node node);

  Graph& graph_;
  Uses uses_;
  std::size_t first_new_value_;
  int opset_ = 0;
  Node* current_ = nullptr;
  std::deque<Node> nodes_;
  std::unordered_map<ValueId, const Node*> producers_;
  std::unordered_map<ValueId, ValueId> forwarded_;
  std::unordered_map<ValueId, ValueId> made_once_;
};

// The passes, each in the file of its name. simplify.cpp puts them in order.
void drop_no_ops(Graph& graph);
void expand_quantized_ops(Graph& graph);
void expand_integer_products(Graph& graph);
void undo_dynamic_quantization(Graph& graph);
void undo_static_quantization(Graph& graph);
void fold_padding(Graph& graph);
void fold_scales(Graph& graph);
void expand_batch_norm(Graph& graph);
void fuse_layer_norm(Graph& graph);
void rejoin_splits(Graph& graph);
void merge_duplicates(Graph& graph);

}  // namespace foveal
