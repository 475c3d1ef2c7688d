#include "tasks/graph_thresholds.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "core/convert.h"
#include "tasks/model_outputs.h"
#include "vision/efficient_nms.h"

namespace foveal {
namespace {

// The inputs of ONNX's NonMaxSuppression.
constexpr std::size_t kScoresInput = 1;
constexpr std::size_t kLimitInput = 2;
constexpr std::size_t kIouInput = 3;
constexpr std::size_t kConfInput = 4;
/// How many nodes may lie between a comparison and the use of its result.
constexpr int kMaskSteps = 6;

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
  ThresholdSearch(const Graph& graph, ScoreOutput scores)
      : graph_(graph), uses_(graph), is_score_(graph.values.size()) {
    std::vector<bool> feeds_output(graph.values.size());
    std::vector<bool> feeds_layer(graph.values.size());
    feeds_output[graph.outputs.at(scores.index)] = true;
    is_score_[graph.outputs.at(scores.index)] = !scores.is_packed;
    std::vector<std::size_t> comparisons;
    for (std::size_t index = graph.nodes.size(); index-- > 0;) {
      const Node& node = graph.nodes[index];
      const bool decides_scores = writes(node, feeds_output);
      if (decides_scores) mark_reads(node, feeds_output);
      // A region proposal network has an NMS too, which is no business of these options.
      if ((decides_scores && is_layer(node)) || writes(node, feeds_layer)) {
        mark_reads(node, feeds_layer);
        continue;
      }
      add_nms(index);
      if (writes(node, is_score_)) mark(score_inputs(node), is_score_);
      if (decides_scores && is_any(&node, {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"})) {
        comparisons.push_back(index);
      }
    }
    for (const std::size_t index : comparisons) add_comparison(index);
    // Another comparison may be the score threshold, or a second use of it.
    for (const float other : other_bounds_) {
      hidden_conf |= std::ranges::count(confs, other, &ThresholdInput::number) > 0;
    }
    const bool may_filter = std::ranges::any_of(
        other_bounds_, [&](float other) { return !ious.empty() || other <= kHighestExportConf; });
    hidden_conf |= confs.empty() && plugins.empty() && (hidden_iou || may_filter);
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
    return is_any(&node, {"Conv", "ConvInteger", "QLinearConv", "Gemm", "MatMulInteger",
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

  static void mark_reads(const Node& node, std::vector<bool>& marked) {
    mark(node.inputs, marked);
    mark(node.captures, marked);
  }

  /// Indices that the graph computes pick boxes. Constant ones may pick a column, as a Slice may.
  bool picks_boxes(const Node& node) const {
    return is_any(&node, {"Gather", "GatherND", "GatherElements", "Compress"}) &&
           graph_.constant(node.input(1)) == nullptr;
  }

  /// The inputs that hold nothing but scores, if the node's output does. A factor, such as
  /// objectness, is at least the product.
  std::vector<ValueId> score_inputs(const Node& node) const {
    if (is_any(&node, {"Concat", "Mul"})) return node.inputs;
    if (node.is("Where")) return {node.input(1), node.input(2)};
    if (is_any(&node, {"ScatterND", "ScatterElements"})) return {node.input(0), node.input(2)};
    const bool passes_on = is_any(&node, {"Pad", "Expand", "TopK", "ReduceMax"}) ||
                           picks_boxes(node) || only_reshapes(node);
    return passes_on ? std::vector{node.input(0)} : std::vector<ValueId>();
  }

  /// Whether `id` is the scores, or some of them.
  bool holds_scores(ValueId id) const {
    while (id != kNoValue && !is_score_[id]) {
      const int producer = uses_.producer(id);
      const bool picked = producer >= 0 && picks_boxes(graph_.nodes[producer]);
      id = picked ? graph_.nodes[producer].input(0) : reshaped_from(id);
    }
    return id != kNoValue;
  }

  /// Whether all that a comparison's result does is drop the low scores.
  bool drops_low_scores(ValueId mask, bool true_if_high, int depth = 0) const {
    const auto drops = [&](int index) {
      const Node& node = graph_.nodes[index];
      if (node.is("Shape")) return true;
      if (is_any(&node, {"NonZero", "Compress", "Mul"})) return true_if_high;
      if (node.is("Where")) return graph_.constant(node.input(true_if_high ? 1 : 2)) == nullptr;
      const bool passes_on = only_reshapes(node) || is_any(&node, {"Expand", "Not"}) ||
                             (node.is("And") && true_if_high);
      return passes_on &&
             drops_low_scores(node.outputs[0], true_if_high != node.is("Not"), depth + 1);
    };
    return depth < kMaskSteps && std::ranges::all_of(uses_.consumers(mask), drops);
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
    if (node.op == vision::kEfficientNms) plugins.push_back(index);
    hidden_conf |= nests_nms(node, kConfInput);
    hidden_iou |= nests_nms(node, 0);
    if (!node.is("NonMaxSuppression")) return;
    mark({node.input(kScoresInput)}, is_score_);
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
  void add_comparison(std::size_t index) {
    const Node& node = graph_.nodes[index];
    for (const std::size_t side : {0, 1}) {
      const auto bound = constant_input(index, side);
      if (!bound || !(bound->number() > 0 && bound->number() < 1)) continue;
      const bool true_if_high = node.op.starts_with("Greater") == (side == 1);
      if (holds_scores(node.input(1 - side)) && drops_low_scores(node.outputs[0], true_if_high)) {
        confs.push_back(*bound);
      } else {
        other_bounds_.push_back(bound->number());
      }
    }
  }

  const Graph& graph_;
  Uses uses_;
  /// The values that hold nothing but scores.
  std::vector<bool> is_score_;
  /// The constants of the comparisons that are left alone.
  std::vector<float> other_bounds_;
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

GraphThresholds find_graph_thresholds(const Graph& graph, ScoreOutput scores) {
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

void set_graph_thresholds(Graph& graph, ScoreOutput scores, const Thresholds& wanted) {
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
