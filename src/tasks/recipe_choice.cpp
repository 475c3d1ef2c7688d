#include "tasks/recipe_choice.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "tasks/metadata.h"
#include "vision/efficient_nms.h"

namespace foveal {
namespace {

using Names = std::vector<std::string_view>;

constexpr std::int64_t kRtDetrQueries = 300;

bool is_any(const Node* node, std::initializer_list<std::string_view> ops) {
  return node != nullptr && std::ranges::find(ops, node->op) != ops.end();
}

class Chooser {
 public:
  Chooser(const Graph& graph, const Head& head)
      : graph_(graph),
        head_(head),
        uses_(graph),
        names_(static_cast<std::int64_t>(metadata_labels(graph.metadata).names.size())) {}

  Names candidates() const {
    if (head_.outputs.empty()) return {};
    const SeparateOutputs separate = find_separate_outputs(head_, {});
    if (separate.scores >= 0)
      return separate.classes >= 0 ? for_final_boxes(separate) : for_boxes_and_scores(separate);
    const Shape shape = shape_of(0);
    if (shape.size() == 2 && shape[1] == 7 && has({"NonMaxSuppression"})) return {"yolov7-nms"};
    if (shape.size() == 4 && head_.outputs.size() == 1 && shape[1] > 5 &&
        shape[2] * 16 == head_.canvas.height && is_any(part_of(last_node(0), 0), {"Sigmoid"}) &&
        has({"Softmax"})) {
      return {"fastestdet"};
    }
    return shape.size() == 3 ? for_one_tensor(shape[1], shape[2]) : Names{};
  }

 private:
  Shape shape_of(int output) const { return head_.outputs[output].shape.value_or(Shape{}); }

  bool has(std::initializer_list<std::string_view> ops) const {
    return std::ranges::any_of(graph_.nodes, [&](const Node& node) { return is_any(&node, ops); });
  }

  /// What computes a value, past whatever only moves or converts it.
  const Node* source_of(ValueId id) const {
    while (id != kNoValue && uses_.producer(id) >= 0) {
      const Node* node = &graph_.nodes[uses_.producer(id)];
      if (!is_any(node, {"Identity", "Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze",
                         "QuantizeLinear", "DequantizeLinear"})) {
        return node;
      }
      id = node->input(0);
    }
    return nullptr;
  }

  const Node* last_node(int output) const { return source_of(graph_.outputs[output]); }
  const Node* part_of(const Node* concat, std::size_t index) const {
    return is_any(concat, {"Concat"}) ? source_of(concat->input(index)) : nullptr;
  }

  bool is_transformer() const {
    const auto description = graph_.metadata.find("description");
    const auto mentions = [&](std::string_view word) {
      return description != graph_.metadata.end() &&
             description->second.find(word) != std::string::npos;
    };
    return has({"GridSample"}) || mentions("DETR") || mentions("detr");
  }

  /// torchvision's models start by taking the mean from the picture, and resize it themselves.
  bool prepares_its_own_input() const {
    std::vector<bool> reached(graph_.values.size());
    reached[graph_.inputs[head_.input.index]] = true;
    for (const Node& node : graph_.nodes) {
      const auto is_reached = [&](ValueId id) { return id != kNoValue && reached[id]; };
      if (node.is("Shape") || std::ranges::none_of(node.inputs, is_reached)) continue;
      if (is_any(&node, {"Conv", "ConvInteger", "QLinearConv", "Add", "Mul", "Div"})) return false;
      if (is_any(&node, {"Sub", "Resize"})) return true;
      for (const ValueId id : node.outputs) {
        if (id != kNoValue) reached[id] = true;
      }
    }
    return false;
  }

  Names for_final_boxes(const SeparateOutputs& outputs) const {
    if (shape_of(outputs.boxes).size() == 2) {
      const bool batched = vision::has_batch_axis(head_.input.layout);
      if (prepares_its_own_input()) return {"torchvision"};
      return batched ? Names{"faster-rcnn", "torchvision"} : Names{"faster-rcnn"};
    }
    if (graph_.inputs.size() > 1 && !takes_mask(graph_)) return {"rt-detr-deploy"};
    const bool suppressed = has({vision::kEfficientNms, "NonMaxSuppression"});
    if (head_.outputs.size() == 4 && suppressed && vision::is_planar(head_.input.layout))
      return {"efficient-nms"};
    return {"efficient-nms", "rt-detr-deploy", "torchvision"};
  }

  Names for_boxes_and_scores(const SeparateOutputs& outputs) const {
    const Shape scores = shape_of(outputs.scores);
    if (scores.size() < 2) return {};
    const Node* last = last_node(outputs.scores);
    if (is_any(last, {"Concat"})) last = part_of(last, 0);
    const bool activated = is_any(last, {"Sigmoid", "Softmax"});
    const bool named_logits =
        head_.outputs[outputs.scores].name.find("logits") != std::string::npos;
    if (named_logits && !activated) {
      // Deformable and conditional DETR lie between the two: a mask, but no background column.
      if (!is_transformer() && scores[1] != kRtDetrQueries) return {"detr"};
      if (!takes_mask(graph_) && scores.back() != 91 && scores.back() != 92)
        return {"rt-detr-logits"};
      return {"detr", "rt-detr-logits"};
    }
    if (head_.outputs.size() > 2) return {};
    if (is_any(last, {"Softmax"})) {
      const auto cells = [&](int stride) { return vision::rows_of({stride, 1}, head_.canvas); };
      const bool its_priors = scores[1] == 3 * (cells(8) + cells(64)) + 2 * (cells(16) + cells(32));
      return its_priors ? Names{"ultraface"} : Names{"boxes-scores", "ultraface"};
    }
    const bool fractions = is_any(last_node(outputs.boxes), {"Sigmoid"}) || is_transformer();
    return fractions ? Names{"detr", "rt-detr-logits", "boxes-scores"} : Names{"boxes-scores"};
  }

  /// Does the graph's last Concat put something after its class scores?
  bool has_extra_columns() const {
    const Node* concat = last_node(0);
    if (!is_any(concat, {"Concat"}) || concat->get_int("axis", 0) != 1) return false;
    return (concat->inputs.size() > 2 && is_any(part_of(concat, 1), {"Sigmoid"})) ||
           (concat->inputs.size() == 2 && is_any(part_of(part_of(concat, 0), 1), {"Sigmoid"}) &&
            !is_any(part_of(concat, 1), {"Sigmoid"}));
  }

  Names for_one_tensor(std::int64_t first, std::int64_t second) const {
    const bool columns_first =
        head_.rows_a_cell(second) > 0 && (second > first || head_.rows_a_cell(first) == 0);
    const std::int64_t columns = columns_first ? first : second;
    const int rows_a_cell = head_.rows_a_cell(columns_first ? second : first);
    if (columns < 5) return {};
    if (declares_end_to_end(graph_.metadata) && !columns_first && !is_transformer())
      return {"end-to-end"};
    if (rows_a_cell == 0 || (columns == 6 && has({"TopK", "NonMaxSuppression"})))
      return for_chosen_rows(first, second);
    if (rows_a_cell == 3) return {"yolov5"};
    if (columns_first) return for_yolov8_shape(columns);
    if (names_ == columns - 4 || (names_ == 0 && has({"Softmax"}) && !is_decoded()))
      return {"yolov8"};
    if (!is_decoded()) return {"yolox"};
    if (has({"Exp"})) return {"yolox-decoded"};
    return names_ == columns - 5 ? Names{"yolov5"} : Names{"yolov5", "yolov8", "yolox-decoded"};
  }

  /// A head that joins its last axis from scaled boxes and scores has decoded them.
  bool is_decoded() const {
    const Node* last = last_node(0);
    if (is_any(last, {"ScatterND"})) return true;
    return is_any(part_of(last, 0), {"Mul"}) &&
           (last->get_int("axis", 0) == 2 || last->get_int("axis", 0) == -1);
  }

  Names for_yolov8_shape(std::int64_t columns) const {
    const bool explained =
        names_ == columns - 4 || !task_of(graph_).empty() || head_.outputs.size() > 1;
    if (explained) return {"yolov8"};
    if (has_extra_columns()) {
      fail(
          "the output {} has more columns after its scores, as a pose or obb head does, and no "
          "metadata says which; give a recipe with base = \"yolov8\" and output.class_count",
          head_.text());
    }
    return names_ == columns - 5 ? Names{"yolov5", "yolox"} : Names{"yolov8"};
  }

  /// For rows that are not a grid's cells.
  Names for_chosen_rows(std::int64_t rows, std::int64_t columns) const {
    const Node* last = last_node(0);
    const std::size_t parts = is_any(last, {"Concat"}) ? last->inputs.size() : 0;
    if (is_transformer()) {
      if (columns != 6 || (names_ <= 2 && parts == 2)) return {"rt-detr"};
      if (parts == 3 || (names_ > 0 && names_ != 2)) return {"rt-detr-end-to-end"};
      return {"rt-detr", "rt-detr-end-to-end"};
    }
    if (columns == 6) {
      if (names_ > 2 || has({"TopK", "NonMaxSuppression"})) return {"end-to-end"};
      return {"end-to-end", "rt-detr-end-to-end", "rt-detr", "yolov5"};
    }
    if (names_ > 0 && names_ == rows - 4) return {"yolov8"};
    if (names_ > 0 && names_ == columns - 5) return {"yolov5"};
    if (rows == kRtDetrQueries && (names_ == columns - 4 || is_any(part_of(last, 0), {"Sigmoid"})))
      return {"rt-detr"};
    return {"yolov5", "yolov8", "rt-detr"};
  }

  const Graph& graph_;
  const Head& head_;
  Uses uses_;
  /// How many classes the metadata names.
  std::int64_t names_;
};

}  // namespace

Recipe choose_recipe(const Graph& graph, const Head& head) {
  if (const auto own = graph.metadata.find("foveal.recipe"); own != graph.metadata.end()) {
    return with_context("metadata \"foveal.recipe\"", [&] { return parse_recipe(own->second); });
  }
  const Names names = task_of(graph) == "classify" ? Names{} : Chooser(graph, head).candidates();
  if (names.empty()) {
    fail(
        "the outputs {} are not those of any detector that has a built-in recipe; if this is one, "
        "describe it in a TOML file and give that as the recipe (--recipe)",
        head.text());
  }
  if (names.size() > 1) {
    fail("the outputs {} fit several recipes; name one (--recipe): {}", head.text(),
         fmt::join(names, ", "));
  }
  return builtin_recipe(names[0]);
}

std::optional<Recipe> recognize_recipe(const Model& model) {
  try {
    const Head head = head_of(model, {.multiple = 32});
    Recipe recipe = choose_recipe(model.graph(), head);
    bind_head(model.graph(), head, recipe);
    return recipe;
  } catch (const Error& error) {
    log(LogLevel::debug, "{} is not taken for a detector: {}", model.name(), error.what());
    return std::nullopt;
  }
}

}  // namespace foveal
