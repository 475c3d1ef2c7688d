#pragma once

#include <deque>
#include <functional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/builder.h"

namespace foveal {

/// Rewrites a graph a node at a time, in order. A rewrite looks backwards from the node in hand and
/// most often changes only that one; what is no longer read is removed afterwards. Until then the
/// graph's own nodes keep their indices. New nodes go in front of the one in hand, with its name
/// and opset.
class Editor final : public GraphBuilder {
 public:
  using Visitor = std::function<void(Editor& editor, Node& node)>;
  static void run(Graph& graph, const Visitor& visit);

  /// Of the graph as it was when the pass began.
  const Uses& uses() const { return uses_; }
  /// Of the node in hand.
  int index() const { return static_cast<int>(current_ - graph().nodes.data()); }
  /// Another of the graph's own nodes, to change in place.
  Node& node(int index) { return graph().nodes[index]; }

  /// Null unless an earlier or added node makes `id`, and is ONNX's `op` if that is given.
  const Node* producer(ValueId id, std::string_view op = {}) const;
  /// When the pass began, one node read `id` and it was no output of the graph.
  bool is_read_once(ValueId id) const;
  bool is_unused(ValueId id) const;
  /// The value of a constant that has one element.
  std::optional<double> scalar(ValueId id) const;

  /// In a specialized graph: gives `node` one output, with its type and shape, and puts it where
  /// its inputs first exist, so that they need not live longer.
  ValueId add_early(Node node);
  void insert(Node node) override;
  /// Adds a node after all others.
  void append(Node node);
  /// Drops one of the graph's own nodes. Another must make those of its outputs that are read.
  void remove(int index) { node(index).outputs.clear(); }
  /// What `make` gave the first time that this pass asked it about `id`.
  ValueId once(ValueId id, const std::function<ValueId()>& make);
  /// Makes the node in hand another operator, with the same name and first output.
  void become(std::string op, std::vector<ValueId> inputs, Attributes attributes = {});
  /// Likewise, a native operator.
  void become_native(std::string op, std::vector<ValueId> inputs, Attributes attributes = {});
  /// Gives `sources` to the readers of the outputs of the node in hand.
  void forward(const std::vector<ValueId>& sources);

 private:
  struct Added {
    Node node;
    /// It follows this many of the graph's own nodes.
    int position;
  };

  explicit Editor(Graph& graph);
  void insert_at(int position, Node node);
  void record_outputs(const Node& node);
  void finish();

  Uses uses_;
  std::size_t first_new_value_;
  Node* current_ = nullptr;
  std::deque<Added> added_;
  std::unordered_map<ValueId, const Node*> producers_;
  std::unordered_map<ValueId, ValueId> forwarded_;
  std::unordered_map<ValueId, ValueId> made_once_;
};

/// A Concat of `parts` in the place of `node`, with its name and outputs.
Node concat_for(const Node& node, std::vector<ValueId> parts, int axis);

}  // namespace foveal
