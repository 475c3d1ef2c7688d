#include "tasks/graph_thresholds.h"

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <vector>

#include "core/convert.h"
#include "kernels/efficient_nms.h"

namespace foveal {
namespace {

// The inputs of ONNX's NonMaxSuppression.
constexpr std::size_t kLimitInput = 2;
constexpr std::size_t kIouInput = 3;
constexpr std::size_t kConfInput = 4;

bool is_one_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, node.op) != ops.end();
}

bool only_reshapes(const Node& node) {
  return is_one_of(node,
                   {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"});
}

float plugin_conf(const Node& node) { return node.get_float("score_threshold", 0.5F); }

/// Whether a subgraph of `node` has a NonMaxSuppression with this input.
bool nests_nms(const Node& node, std::size_t input) {
  return std::ranges::any_of(node.attributes, [&](const auto& attribute) {
    const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute.second);
    return inner != nullptr && std::ranges::any_of((*inner)->nodes, [&](const Node& each) {
             return (each.is("NonMaxSuppression") && each.input(input) != kNoValue) ||
                    nests_nms(each, input);
           });
  });
}

/// A constant that a node takes as a threshold.
struct ThresholdInput {
  std::size_t node = 0;
  std::size_t input = 0;
  Tensor value;

  float number() const { return to_vector<float>(value)[0]; }
};

/// The places in a graph that hold its thresholds.
class ThresholdSearch {
 public:
  ThresholdSearch(const Graph& graph, std::size_t scores) : graph_(graph), uses_(graph) {
    std::vector<bool> feeds_layer(graph.values.size());
    std::vector<bool> is_score(graph.values.size());
    is_score[graph.outputs.at(scores)] = true;
    std::vector<std::size_t> last_nodes;
    for (std::size_t index = graph.nodes.size(); index-- > 0;) {
      const Node& node = graph.nodes[index];
      // A region proposal network has an NMS too, which is no business of these options.
      if (is_layer(node) || writes(node, feeds_layer)) {
        mark(node.inputs, feeds_layer);
        mark(node.captures, feeds_layer);
        continue;
      }
      if (writes(node, is_score)) mark(score_inputs(node), is_score);
      last_nodes.push_back(index);
    }
    for (const std::size_t index : last_nodes) {
      add_nms(index);
      add_comparison(index, is_score);
    }
    // An NMS is rarely without a score threshold, so one that was not found may be out of reach.
    const bool may_filter = hidden_iou || (!ious.empty() && has_other_comparison_);
    hidden_conf |= may_filter && confs.empty();
  }

  std::vector<ThresholdInput> confs;
  std::vector<ThresholdInput> ious;
  /// EfficientNMS nodes, whose thresholds are attributes.
  std::vector<std::size_t> plugins;
  bool hidden_conf = false;
  bool hidden_iou = false;
  std::optional<std::int64_t> most_boxes;

 private:
  /// Whether the node is part of a second stage, if it comes after an NMS. A product of two
  /// computed values is not: Ultralytics makes the kept boxes' masks with one.
  bool is_layer(const Node& node) const {
    return is_one_of(node, {"Conv", "ConvInteger", "QLinearConv", "Gemm", "MatMulInteger",
                            "QLinearMatMul", "RoiAlign"}) ||
           (node.is("MatMul") && graph_.constant(node.input(1)) != nullptr);
  }

  static bool writes(const Node& node, const std::vector<bool>& marked) {
    return std::ranges::any_of(node.outputs,
                               [&](ValueId id) { return id != kNoValue && marked[id]; });
  }

  static void mark(const std::vector<ValueId>& ids, std::vector<bool>& marked) {
    for (const ValueId id : ids) {
      if (id != kNoValue) marked[id] = true;
    }
  }

  /// The inputs whose numbers a node passes on as scores. A factor, such as objectness, is at
  /// least the product.
  static std::vector<ValueId> score_inputs(const Node& node) {
    if (is_one_of(node, {"Concat", "Mul"})) return node.inputs;
    if (node.is("Where")) return {node.input(1), node.input(2)};
    if (is_one_of(node, {"ScatterND", "ScatterElements"})) return {node.input(0), node.input(2)};
    const bool selects = is_one_of(node, {"Gather", "GatherND", "GatherElements", "Compress",
                                          "Slice", "Split", "Pad", "Expand", "TopK", "ReduceMax"});
    return selects || only_reshapes(node) ? std::vector{node.input(0)} : std::vector<ValueId>();
  }

  /// The value that `id` is another shape or type of, or kNoValue.
  ValueId reshaped_from(ValueId id) const {
    const int producer = uses_.producer(id);
    const bool found = producer >= 0 && only_reshapes(graph_.nodes[producer]);
    return found ? graph_.nodes[producer].input(0) : kNoValue;
  }

  std::optional<ThresholdInput> constant_input(std::size_t node, std::size_t input) const {
    for (ValueId id = graph_.nodes[node].input(input); id != kNoValue; id = reshaped_from(id)) {
      const Tensor* value = graph_.constant(id);
      if (value != nullptr && value->size() == 1) return ThresholdInput{node, input, *value};
    }
    return std::nullopt;
  }

  void add_nms(std::size_t index) {
    const Node& node = graph_.nodes[index];
    if (node.op == kernels::kEfficientNms) plugins.push_back(index);
    hidden_conf |= nests_nms(node, kConfInput);
    hidden_iou |= nests_nms(node, 0);
    if (!node.is("NonMaxSuppression")) return;
    const auto conf = constant_input(index, kConfInput);
    const auto iou = constant_input(index, kIouInput);
    if (conf) confs.push_back(*conf);
    if (iou) ious.push_back(*iou);
    hidden_conf |= !conf && node.input(kConfInput) != kNoValue;
    hidden_iou |= !iou;
    if (const auto limit = constant_input(index, kLimitInput)) {
      most_boxes = std::max(most_boxes.value_or(0), to_vector<std::int64_t>(limit->value)[0]);
    }
  }

  /// `scores > 0.25`, as Ultralytics and torchvision filter their boxes before NMS.
  void add_comparison(std::size_t index, const std::vector<bool>& is_score) {
    const Node& node = graph_.nodes[index];
    if (!is_one_of(node, {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"})) return;
    for (const std::size_t side : {0, 1}) {
      const auto least = constant_input(index, side);
      if (!least || !(least->number() > 0 && least->number() < 1)) continue;
      ValueId id = node.input(1 - side);
      while (id != kNoValue && !is_score[id]) id = reshaped_from(id);
      if (id != kNoValue) confs.push_back(*least);
      has_other_comparison_ |= id == kNoValue;
    }
  }

  const Graph& graph_;
  Uses uses_;
  bool has_other_comparison_ = false;
};

void replace_threshold(Graph& graph, const ThresholdInput& place, float number) {
  Node& node = graph.nodes[place.node];
  const Value& old = graph[node.inputs[place.input]];
  const Tensor value =
      convert(make_tensor<float>({number}, old.shape.value_or(place.value.shape())),
              old.dtype.value_or(place.value.dtype()));
  node.inputs[place.input] = graph.add_constant("foveal/threshold", value);
}

}  // namespace

GraphThresholds find_graph_thresholds(const Graph& graph, std::size_t scores) {
  const ThresholdSearch search(graph, scores);
  const bool in_reach = !search.ious.empty() || !search.plugins.empty();
  GraphThresholds found{.has_nms = in_reach || search.hidden_iou,
                        .has_hidden_conf = search.hidden_conf,
                        .sets_iou = in_reach && !search.hidden_iou,
                        .most_boxes = search.most_boxes};
  for (const ThresholdInput& conf : search.confs) {
    found.conf = std::max(found.conf.value_or(0), conf.number());
  }
  for (const std::size_t index : search.plugins) {
    found.conf = std::max(found.conf.value_or(0), plugin_conf(graph.nodes[index]));
  }
  return found;
}

void set_graph_thresholds(Graph& graph, std::size_t scores, const Thresholds& wanted) {
  if (!wanted.conf && !wanted.iou) return;
  const ThresholdSearch search(graph, scores);
  for (const ThresholdInput& conf : search.confs) {
    if (wanted.conf && *wanted.conf < conf.number()) replace_threshold(graph, conf, *wanted.conf);
  }
  for (const ThresholdInput& iou : search.ious) {
    if (wanted.iou) replace_threshold(graph, iou, *wanted.iou);
  }
  for (const std::size_t index : search.plugins) {
    Node& node = graph.nodes[index];
    if (wanted.conf && *wanted.conf < plugin_conf(node)) {
      node.attributes["score_threshold"] = *wanted.conf;
    }
    // The plugin refuses 0, and suppresses at the threshold itself.
    if (wanted.iou) {
      node.attributes["iou_threshold"] = std::max(*wanted.iou, std::numeric_limits<float>::min());
    }
  }
}

}  // namespace foveal
