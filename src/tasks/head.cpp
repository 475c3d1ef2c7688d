#include "tasks/head.h"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "backends/cpu/cpu_backend.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/log.h"
#include "core/shape.h"
#include "core/text.h"
#include "graph/inference.h"
#include "graph/passes/passes.h"
#include "tasks/metadata.h"
#include "vision/crops.h"

namespace foveal {
namespace {

const Shape& shape_of(const Value& value) {
  static const Shape kUnknown;
  return value.shape ? *value.shape : kUnknown;
}

bool is_declared(const Value& value) {
  const Shape& shape = shape_of(value);
  return value.dtype && !shape.empty() &&
         std::all_of(shape.begin() + 1, shape.end(), [](std::int64_t size) { return size > 0; });
}

bool is_called(const Value& value, std::initializer_list<std::string_view> words) {
  const std::string name = ascii_lower(value.name);
  return std::ranges::any_of(
      words, [&](std::string_view word) { return name.find(word) != std::string::npos; });
}

/// The first output with the most merit, if any has more than 0.
template <class Merit>
int best_output(const Head& head, Merit merit) {
  int best = -1;
  int most = 0;
  for (int index = 0; index < static_cast<int>(head.outputs.size()); ++index) {
    const int own = merit(index, head.outputs[index]);
    if (own > most) {
      best = index;
      most = own;
    }
  }
  return best;
}

/// [B,N] of boxes that are [B,N,4] or [B,N,1,4], and [N] of [N,4].
Shape rows_of_boxes(const Shape& boxes) {
  return {boxes.begin(), boxes.begin() + (boxes.size() > 2 ? 2 : 1)};
}

/// The columns that a tensor has beside `rows`, or 0 if it has other rows.
std::int64_t columns_beside(const Shape& rows, const Shape& shape) {
  const auto agree = [](std::int64_t a, std::int64_t b) { return a == b || a < 0 || b < 0; };
  if (shape.size() < rows.size() || shape.size() > rows.size() + 1 ||
      !std::equal(rows.begin(), rows.end(), shape.begin(), agree)) {
    return 0;
  }
  return shape.size() == rows.size() ? 1 : std::max<std::int64_t>(shape.back(), 0);
}

BoundHead bind_separate(const Head& head, const HeadSpec& spec) {
  const SeparateOutputs found = find_separate_outputs(head, spec);
  if (found.boxes < 0) fail("expected an output of boxes, whose last axis is 4");
  if (found.scores < 0) fail("expected an output of scores, with a row for each box");
  const Shape& boxes = shape_of(head.outputs[found.boxes]);
  if (boxes.size() < 2 || (boxes.size() > 3 && boxes[2] != 1)) fail("expected one box a row");
  const auto columns =
      static_cast<int>(columns_beside(rows_of_boxes(boxes), shape_of(head.outputs[found.scores])));
  if (columns == 0 || spec.class_count > columns)
    fail("the scores do not have a row for each box and a column for each class");
  return {.op = {.boxes = {found.boxes},
                 .scores = {found.scores},
                 .class_ids = {found.classes},
                 .classes = spec.class_count},
          .classes = found.classes >= 0     ? 0
                     : spec.class_count > 0 ? spec.class_count
                                            : columns,
          .one_image_only = boxes.size() == 2};
}

bool is_columns_first(const Head& head, const HeadSpec& spec, const Shape& shape) {
  if (spec.layout != HeadLayout::automatic) return spec.layout == HeadLayout::columns_first;
  if (shape.size() != 3) return shape.size() > 3;
  if (shape[1] < 0) return false;
  const bool first_on_grid = head.rows_a_cell(shape[1]) > 0;
  const bool second_on_grid = head.rows_a_cell(shape[2]) > 0;
  return first_on_grid != second_on_grid ? second_on_grid : shape[2] > shape[1];
}

/// Segmentation and pose heads carry more columns after their scores.
int class_columns(const Graph& graph, const Head& head, int left) {
  const std::string task = task_of(graph);
  const auto names = static_cast<int>(metadata_labels(graph.metadata).names.size());
  const bool has_prototypes = head.outputs.size() == 2 && shape_of(head.outputs[1]).size() == 4;
  if ((task == "segment" || task == "pose" || has_prototypes) && names > 0) return names;
  if (task == "pose")
    fail("the metadata does not name the pose model's classes; set output.class_count");
  return has_prototypes ? left - static_cast<int>(shape_of(head.outputs[1])[1]) : left;
}

BoundHead bind_packed(const Graph& graph, const Head& head, const HeadSpec& spec) {
  const int output = std::max(head.index_of(spec.boxes), 0);
  const Shape& shape = shape_of(head.outputs.at(output));
  if (shape.size() < 2) fail("expected an output with a row for each box");
  BoundHead bound{.one_image_only = shape.size() == 2};
  vision::Detect& op = bound.op;
  op.columns_first = is_columns_first(head, spec, shape);
  const auto width = static_cast<int>(op.columns_first ? shape[1] : shape.back());
  int next = 0;
  for (const Column column : spec.columns) {
    const vision::Field field{output, next};
    int taken = 1;
    if (column == Column::box) {
      op.boxes = field;
      taken = 4;
    } else if (column == Column::objectness) {
      op.objectness = field;
    } else if (column == Column::class_id) {
      op.class_ids = field;
    } else if (column != Column::skip) {
      if (column == Column::scores) {
        taken = std::max(
            spec.class_count > 0 ? spec.class_count : class_columns(graph, head, width - next), 1);
      }
      op.scores = field;
      op.classes = taken;
    }
    next += taken;
  }
  const std::string task = task_of(graph);
  const bool may_have_more = spec.columns.back() == Column::scores || task == "segment" ||
                             task == "pose" || head.outputs.size() > 1;
  if (next > width || (next < width && !may_have_more))
    fail("expected {} columns, but found {}", next, width);
  bound.classes = op.class_ids.tensor == kNoValue ? op.classes : 0;
  return bound;
}

/// The levels as one tensor, or kNoValue if there are none.
ValueId join_levels(Graph& graph, const std::vector<int>& outputs, const std::string& name) {
  if (outputs.empty()) return kNoValue;
  Node node{.op = "Concat", .opset = 13, .name = "foveal/" + name};
  node.attributes.emplace("axis", std::int64_t{-2});
  for (const int output : outputs) node.inputs.push_back(graph.outputs[output]);
  node.outputs = {graph.add_value({.name = node.name})};
  return graph.nodes.emplace_back(std::move(node)).outputs[0];
}

}  // namespace

int Head::index_of(const std::string& name) const {
  if (name.empty()) return -1;
  const auto found = std::ranges::find(outputs, name, &Value::name);
  if (found == outputs.end()) fail("no output is called \"{}\"", name);
  return static_cast<int>(found - outputs.begin());
}

std::string Head::text() const {
  std::vector<std::string> parts;
  parts.reserve(outputs.size());
  for (const Value& output : outputs)
    parts.push_back(fmt::format("\"{}\" {}", output.name, shape_text(shape_of(output))));
  return fmt::format("{}", fmt::join(parts, ", "));
}

int Head::rows_a_cell(std::int64_t count) const {
  constexpr std::array<vision::Grid, 5> kGrids{{{8, 3}, {8, 4}, {4, 4}, {16, 2}, {4, 5}}};
  for (const vision::Grid& grid : kGrids) {
    for (const int rows : {1, 3}) {
      if (count == rows * vision::rows_of(grid, canvas)) return rows;
    }
  }
  return 0;
}

Head head_of(const Model& model, const Preprocessing& preprocessing) {
  Head head{.input = require_image_input(model.graph())};
  head.canvas = usual_canvas(model, head.input, preprocessing);
  const std::vector<Shape> shapes = row_shapes(model.graph(), head.input, head.canvas);
  const auto take_outputs = [&](const Graph& graph) {
    head.outputs.clear();
    for (std::size_t index = 0; index < graph.outputs.size(); ++index) {
      head.outputs.push_back(graph[graph.outputs[index]]);
      head.outputs.back().name = model.graph()[model.graph().outputs[index]].name;
    }
  };
  take_outputs(model.graph());
  // Declared shapes save a pass over the graph at every start. Detect checks the real ones.
  const bool sized = head.input.size.width > 0 && head.input.size.height > 0;
  const auto is_settled = [&](const Value& output) {
    return is_declared(output) && (sized || shape_of(output).size() < 3);
  };
  if (!std::ranges::all_of(head.outputs, is_settled)) {
    std::vector<Shape> batch = shapes;
    for (std::size_t index = 0; index < batch.size(); ++index) {
      batch[index][0] =
          std::max(batch[index][0], shape_of(model.graph()[model.graph().inputs[index]])[0]);
    }
    take_outputs(specialize(model.graph(), batch, cpu::evaluate));
  }
  return head;
}

SeparateOutputs find_separate_outputs(const Head& head, const HeadSpec& spec) {
  SeparateOutputs found{head.index_of(spec.boxes), head.index_of(spec.scores),
                        head.index_of(spec.classes)};
  const auto is_free = [&](int index) {
    return index != found.boxes && index != found.scores && index != found.classes;
  };
  const auto is_real = [](const Value& value) {
    return is_float(value.dtype.value_or(DType::f32));
  };
  if (found.boxes < 0) {
    found.boxes = best_output(head, [&](int index, const Value& value) {
      const Shape& shape = shape_of(value);
      if (!is_free(index) || !is_real(value) || shape.size() < 2 || shape.back() != 4) return 0;
      return is_called(value, {"box"}) ? 3 : is_called(value, {"score", "logit", "conf"}) ? 1 : 2;
    });
  }
  if (found.boxes < 0 || shape_of(head.outputs[found.boxes]).size() < 2) return found;
  const Shape rows = rows_of_boxes(shape_of(head.outputs[found.boxes]));
  if (found.scores < 0) {
    found.scores = best_output(head, [&](int index, const Value& value) {
      if (!is_free(index) || !is_real(value) || columns_beside(rows, shape_of(value)) == 0)
        return 0;
      return is_called(value, {"score", "logit", "conf"})  ? 3
             : is_called(value, {"class", "label", "num"}) ? 1
                                                           : 2;
    });
  }
  if (found.classes < 0 && found.scores >= 0 &&
      columns_beside(rows, shape_of(head.outputs[found.scores])) == 1) {
    found.classes = best_output(head, [&](int index, const Value& value) {
      if (!is_free(index) || columns_beside(rows, shape_of(value)) != 1) return 0;
      return is_called(value, {"class", "label"}) ? 3
             : is_called(value, {"num", "count"}) ? 0
             : is_real(value)                     ? 1
                                                  : 2;
    });
  }
  return found;
}

std::string task_of(const Graph& graph) {
  const auto found = graph.metadata.find("task");
  return found != graph.metadata.end() ? found->second : "";
}

void BoundHead::append_to(Graph& graph, ValueId table, ValueId canvas, bool with_points) const {
  vision::Detect placed = op;
  for (vision::Field* field :
       {&placed.boxes, &placed.scores, &placed.objectness, &placed.class_ids}) {
    if (field->tensor != kNoValue) field->tensor = graph.outputs.at(field->tensor);
  }
  if (!levels.boxes.empty()) {
    placed.boxes = {join_levels(graph, levels.boxes, "boxes")};
    placed.scores = {join_levels(graph, levels.scores, "scores")};
    placed.objectness = {join_levels(graph, levels.objectness, "objectness")};
  }
  const ValueId points = with_points ? join_levels(graph, levels.points, "points") : kNoValue;
  ValueId found = placed.add_to(graph, table, canvas);
  if (with_points)
    found = vision::add_find_points(graph, table, canvas, found, points, op.rule.grid);
  graph.outputs = {found};
  remove_dead_nodes(graph);
}

BoundHead bind_head(const Graph& graph, const Head& head, const Recipe& recipe) {
  const std::string task = task_of(graph);
  if (task == "obb") {
    fail<Unsupported>(
        "the model finds rotated boxes (its task is obb), which a Detector cannot return");
  }
  const std::string context =
      fmt::format("recipe {} does not fit the outputs {}", recipe.name, head.text());
  BoundHead bound = with_context(context, [&] {
    if (recipe.head.layout == HeadLayout::per_level) {
      return bind_levels(head, recipe.head, recipe.rule);
    }
    BoundHead whole = recipe.head.columns.empty() ? bind_separate(head, recipe.head)
                                                  : bind_packed(graph, head, recipe.head);
    whole.op.rule = recipe.rule;
    return whole;
  });
  // A head that gives class ids has no column to skip.
  if (recipe.head.background_last || bound.classes == 0)
    bound.op.rule.background = bound.classes - 1;
  if (task == "segment" || task == "pose") {
    log(LogLevel::warning, "the model's task is {}, but only its boxes are read", task);
  }
  return bound;
}

}  // namespace foveal
