#include "foveal/add_nms.h"

#include <array>
#include <cmath>
#include <map>

#include "core/convert.h"
#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/log.h"
#include "engine/model.h"
#include "formats/model_file.h"
#include "graph/builder.h"
#include "graph/onnx_io.h"
#include "graph/passes/passes.h"
#include "tasks/heads/box_layout.h"
#include "tasks/recipe_choice.h"
#include "vision/efficient_nms.h"

namespace foveal {
namespace {

using vision::BoxCoding;
using Ints = std::vector<std::int64_t>;
/// The count, boxes, scores and classes.
using Results = std::vector<ValueId>;

/// The first with ScatterND and GatherElements.
constexpr int kStandardOpset = 11;

/// Adds shorthands that hold for any opset.
class Builder : public GraphBuilder {
 public:
  using GraphBuilder::GraphBuilder;

  ValueId cast(ValueId id, DType dtype) { return add("Cast", {id}, {{"to", onnx_type(dtype)}}); }
  ValueId reshape(ValueId id, const Ints& shape) { return add("Reshape", {id, ints(shape)}); }
  ValueId swap_last_axes(ValueId id) { return add("Transpose", {id}, {{"perm", Ints{0, 2, 1}}}); }
  ValueId join(ValueId left, ValueId right) {
    return add("Concat", {left, right}, {{"axis", std::int64_t{2}}});
  }

  ValueId columns(ValueId id, std::int64_t first, std::int64_t count) {
    if (opset() >= 10) return add("Slice", {id, ints({first}), ints({first + count}), ints({2})});
    return add("Slice", {id},
               {{"starts", Ints{first}}, {"ends", Ints{first + count}}, {"axes", Ints{2}}});
  }

  ValueId reduce(const std::string& op, ValueId id, std::int64_t axis) {
    if (opset() >= (op == "ReduceSum" ? 13 : 18)) return add(op, {id, ints({axis})});
    return add(op, {id}, {{"axes", Ints{axis}}});
  }
};

/// Boxes [B,N,4] and scores [B,N,C].
struct Candidates {
  ValueId boxes = kNoValue;
  ValueId scores = kNoValue;
  bool centred = false;
  std::int64_t classes = 0;
};

/// YOLOX gives offsets from each row's cell.
ValueId decode_grid(Builder& make, ValueId raw, const ModelOutputs& head,
                    const vision::Grid& grid) {
  if (head.input.size.width == 0 || head.input.size.height == 0) {
    fail<Unsupported>("its boxes lie on a grid, so the model needs a fixed height and width");
  }
  const std::int64_t rows = vision::rows_of(grid, head.canvas);
  std::vector<float> corners;
  std::vector<float> strides;
  for (int row = 0; row < rows; ++row) {
    const vision::Cell cell = vision::cell_of(grid, head.canvas, row);
    corners.insert(corners.end(), {cell.column, cell.row});
    strides.push_back(cell.stride);
  }
  const ValueId centres =
      make.add("Add", {make.columns(raw, 0, 2), make.constant(make_tensor(corners, {rows, 2}))});
  const ValueId sizes = make.add("Exp", {make.columns(raw, 2, 2)});
  return make.add("Mul",
                  {make.join(centres, sizes), make.constant(make_tensor(strides, {rows, 1}))});
}

Candidates read_head(Builder& make, const Graph& graph, const ModelOutputs& head,
                     const Recipe& recipe) {
  const BoxLayout bound = bind_boxes(head, recipe);
  const vision::Decoding& rule = bound.rule;
  if (rule.suppression == vision::Suppression::none || bound.classes == 0) {
    fail("the model needs no NMS: recipe {} reads final boxes from it", recipe.name);
  }
  const bool is_yolo =
      rule.units == vision::BoxUnits::pixels && rule.coding <= BoxCoding::grid_exp &&
      !rule.y_first && !bound.boxes.is_transposed && !bound.scores.is_transposed &&
      rule.activation == vision::Activation::none && rule.objectness_power == 0 &&
      rule.background < 0 && rule.class_offset == 0 && recipe.head.layout != HeadLayout::per_level;
  if (!is_yolo || head.shape(bound.boxes.outputs[0]).size() != 3) {
    fail<Unsupported>("recipe {} does not describe a YOLO head", recipe.name);
  }
  std::map<ValueId, ValueId> rows;
  const auto take = [&](const OutputPlace& field, std::int64_t count) {
    const auto [entry, is_new] = rows.emplace(field.outputs[0], graph.outputs[field.outputs[0]]);
    ValueId& id = entry->second;
    if (is_new && graph[id].dtype != DType::f32) id = make.cast(id, DType::f32);
    if (is_new && bound.columns_first) id = make.swap_last_axes(id);
    return make.columns(id, field.column, count);
  };
  Candidates found{take(bound.boxes, 4), take(bound.scores, bound.classes),
                   rule.coding != BoxCoding::corners, bound.classes};
  if (bound.objectness.exists())
    found.scores = make.add("Mul", {found.scores, take(bound.objectness, 1)});
  if (rule.coding == BoxCoding::grid_exp)
    found.boxes = decode_grid(make, found.boxes, head, rule.grid);
  return found;
}

ValueId corners_of(Builder& make, const Candidates& found) {
  if (!found.centred) return found.boxes;
  const ValueId centres = make.columns(found.boxes, 0, 2);
  const ValueId halves = make.add("Mul", {make.columns(found.boxes, 2, 2), make.number(0.5F)});
  return make.join(make.add("Sub", {centres, halves}), make.add("Add", {centres, halves}));
}

/// The same outputs as the plugin's, from NonMaxSuppression and a TopK over what it keeps.
Results add_standard_nms(Builder& make, const Candidates& found, const vision::EfficientNms& nms) {
  if (make.opset() < kStandardOpset) {
    fail<Unsupported>("standard NMS needs opset {} or later, and the model has {}", kStandardOpset,
                      make.opset());
  }
  const bool agnostic = nms.rule.class_agnostic;
  const ValueId boxes = corners_of(make, found);
  // A box would suppress its own other classes.
  const ValueId scores =
      make.swap_last_axes(agnostic ? make.reduce("ReduceMax", found.scores, 2) : found.scores);
  // The plugin's tests are >=, and ONNX's are >.
  const auto just_below = [&](float value) {
    return make.constant(make_tensor<float>({std::nextafter(value, -1.0F)}));
  };
  const ValueId capacity = make.ints({nms.capacity});
  const ValueId chosen =
      make.add("NonMaxSuppression",
               {boxes, scores, capacity, just_below(nms.max_overlap), just_below(nms.min_score)});

  // Every other score becomes -1, as do those added so that TopK has enough.
  const ValueId none = make.add("ConstantOfShape", {make.add("Shape", {scores})},
                                {{"value", make_tensor<float>({-1})}});
  const ValueId kept =
      make.add("ScatterND", {none, chosen, make.add("GatherND", {scores, chosen})});
  const ValueId flat = make.add("Flatten", {make.swap_last_axes(kept)});
  const ValueId padded =
      make.add("Pad", {flat, make.ints({0, 0, 0, nms.capacity}), make.number(-1)});
  const std::vector<ValueId> top = make.add_copy(
      {.op = "TopK", .opset = make.opset(), .inputs = {padded, capacity}, .outputs = {0, 0}});
  const ValueId best = top[0];
  const ValueId positions = top[1];

  const ValueId used = make.add("Greater", {best, make.number(-0.5F)});
  const ValueId ones = make.cast(used, DType::i64);
  const ValueId pairs = make.add("Mul", {positions, ones});
  const ValueId classes = make.ints({found.classes});
  const ValueId rows =
      make.reshape(agnostic ? pairs : make.add("Div", {pairs, classes}), {0, 0, 1});
  const auto pick = [&](ValueId from, std::int64_t width) {
    return make.add("GatherElements", {from, make.add("Expand", {rows, make.ints({1, 1, width})})},
                    {{"axis", std::int64_t{1}}});
  };
  const ValueId labels =
      agnostic
          ? make.add(
                "Mul",
                {ones, make.reshape(
                           pick(make.add("ArgMax", {found.scores}, {{"axis", std::int64_t{2}}}), 1),
                           {0, 0})})
          : make.add("Mod", {pairs, classes});
  return {make.cast(make.reduce("ReduceSum", ones, 1), DType::i32),
          make.add("Where", {make.reshape(used, {0, 0, 1}), pick(boxes, 4), make.number(0)}),
          make.add("Relu", {best}), make.cast(labels, DType::i32)};
}

void declare_outputs(Graph& graph, const Results& results, const Value& picture,
                     std::int64_t capacity) {
  const std::int64_t batch = picture.shape.value()[0];
  const std::array<Value, 4> outputs{{{"num_det", DType::i32, Shape{batch, 1}},
                                      {"detection_boxes", DType::f32, Shape{batch, capacity, 4}},
                                      {"detection_scores", DType::f32, Shape{batch, capacity}},
                                      {"detection_classes", DType::i32, Shape{batch, capacity}}}};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    graph[results[i]] = outputs[i];
    graph[results[i]].dim_names = {picture.dim_names.at(0)};
  }
  graph.outputs = results;
}

Graph with_nms(const Model& model, const AddNmsOptions& settings) {
  Graph graph = model.graph();
  const Recipe recipe = settings.recipe.empty() ? own_recipe(model, "detect")
                                                : choose_recipe(model, settings.recipe, "detect");
  log(LogLevel::info, "reading the head with recipe {}", recipe.name);
  const ModelOutputs head(model, recipe.input);
  Builder make(graph, "nms");
  const Candidates found = read_head(make, graph, head, recipe);

  Attributes attributes{{"score_threshold", settings.conf.value_or(recipe.conf)},
                        {"iou_threshold", settings.iou.value_or(recipe.iou)},
                        {"max_output_boxes", std::int64_t{settings.max_det}},
                        {"background_class", std::int64_t{-1}},
                        {"score_activation", std::int64_t{0}},
                        {"box_coding", std::int64_t{found.centred ? 1 : 0}}};
  // TensorRT before 8.6 does not know it.
  if (settings.class_agnostic) attributes["class_agnostic"] = std::int64_t{1};
  const auto nms = vision::EfficientNms::from_node({.attributes = attributes});
  const Results results = settings.standard
                              ? add_standard_nms(make, found, nms)
                              : make.add_native(std::string(vision::kEfficientNms),
                                                {found.boxes, found.scores}, attributes, 4);
  declare_outputs(graph, results, model.graph()[graph.inputs[head.input.index]], settings.max_det);
  remove_dead_nodes(graph);

  // The new outputs no longer tell how the model wants its photos.
  Recipe result = builtin_recipe("efficient-nms");
  result.input = recipe.input;
  result.conf = nms.min_score;
  result.max_det = settings.max_det;
  result.labels = recipe.labels;
  graph.metadata["foveal.recipe"] = result.to_toml();
  return graph;
}

}  // namespace

void add_nms(const std::string& model, const std::filesystem::path& output,
             const AddNmsOptions& options) {
  if (is_same_file(output, model)) {
    fail("{}: the output would replace the model that it is made from", output.string());
  }
  check_replaceable(output, "a model that add-nms wrote", [](const std::filesystem::path& path) {
    return size_of_file(path) <= limits::kModelBytes &&
           was_exported_by_foveal(read_file(path, limits::kModelBytes));
  });
  const auto is_fraction = [](std::optional<float> value) {
    return !value || (*value >= 0 && *value <= 1);
  };
  if (!is_fraction(options.conf)) fail("--conf must be from 0 to 1");
  if (!is_fraction(options.iou) || options.iou == 0) {
    fail("--iou must be over 0, and at most 1");
  }
  if (options.max_det < 1 || options.max_det > kMostDetections) {
    fail("--max-det must be from 1 to {}", kMostDetections);
  }
  const Engine engine(model, {.device = Device::cpu()});
  write_file(output, with_context(
                         model, [&] { return export_onnx(with_nms(*model_of(engine), options)); }));
  log(LogLevel::info, "wrote {}", output.string());
}

}  // namespace foveal
