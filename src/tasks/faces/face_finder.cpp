#include "tasks/faces/face_finder.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/shape.h"
#include "tasks/image_table.h"
#include "vision/crops.h"
#include "vision/detect.h"

namespace foveal::faces {
namespace {

using Head = FinderRecipe::Head;

constexpr int kMostFaces = 5000;

/// Indices of the model's outputs, each list by rising stride.
struct HeadOutputs {
  std::vector<std::size_t> scores, objectness, boxes, points;
  vision::Grid grid;
};

std::optional<HeadOutputs> yunet_outputs(const Graph& graph) {
  const auto named = [&](std::string_view kind) {
    std::vector<std::size_t> found;
    for (const int stride : {8, 16, 32}) {
      const std::string name = fmt::format("{}_{}", kind, stride);
      for (std::size_t index = 0; index < graph.outputs.size(); ++index) {
        if (graph[graph.outputs[index]].name == name) found.push_back(index);
      }
    }
    return found;
  };
  HeadOutputs head{named("cls"), named("obj"), named("bbox"), named("kps"), {}};
  for (const auto* levels : {&head.scores, &head.objectness, &head.boxes, &head.points}) {
    if (levels->size() != 3) return std::nullopt;
  }
  return head;
}

std::optional<HeadOutputs> scrfd_outputs(const Graph& graph) {
  const std::size_t count = graph.outputs.size();
  if (count != 6 && count != 9 && count != 10 && count != 15) return std::nullopt;
  const std::size_t levels = count % 5 == 0 ? 5 : 3;
  HeadOutputs head{.grid = {8, static_cast<int>(levels), levels == 3 ? 2 : 1}};
  const auto size_from_end = [&](std::size_t output, std::size_t place) {
    const Shape shape = graph[graph.outputs[output]].shape.value_or(Shape{});
    return place <= shape.size() ? shape[shape.size() - place] : -1;
  };
  // Exporters order the outputs differently, so their shapes decide wherever those are declared.
  constexpr std::array<std::int64_t, 3> kColumns{1, 4, 10};
  const std::array lists{&head.scores, &head.boxes, &head.points};
  for (std::size_t index = 0; index < count; ++index) {
    const std::int64_t columns = size_from_end(index, 1);
    const std::size_t kind =
        columns < 0 ? index / levels : std::ranges::find(kColumns, columns) - kColumns.begin();
    if (kind >= count / levels || lists[kind]->size() == levels) return std::nullopt;
    lists[kind]->push_back(index);
  }
  for (auto* list : lists) {
    const auto rows = [&](std::size_t output) { return size_from_end(output, 2); };
    if (std::ranges::all_of(*list, [&](std::size_t output) { return rows(output) > 0; })) {
      std::ranges::stable_sort(*list, std::greater(), rows);
    }
  }
  return head;
}

[[noreturn]] void refuse_outputs(const Graph& graph, std::string_view expected) {
  std::vector<std::string> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueId id : graph.outputs) {
    outputs.push_back(graph[id].name + shape_text(graph[id].shape.value_or(Shape{})));
  }
  fail("the outputs {} are not those of {}", fmt::join(outputs, ", "), expected);
}

/// The levels as one tensor, or kNoValue if there are none.
ValueId join_levels(Graph& graph, const std::vector<std::size_t>& outputs,
                    const std::string& name) {
  if (outputs.empty()) return kNoValue;
  Node node{.op = "Concat", .opset = 13, .name = "foveal/" + name};
  node.attributes.emplace("axis", std::int64_t{-2});
  for (const std::size_t output : outputs) node.inputs.push_back(graph.outputs[output]);
  node.outputs = {graph.add_value({.name = node.name})};
  return graph.nodes.emplace_back(std::move(node)).outputs[0];
}

void add_decoding(ImageGraph& image, const HeadOutputs& head, const FinderRecipe& recipe) {
  Graph& graph = image.graph;
  vision::Detect detect{.boxes = {join_levels(graph, head.boxes, "boxes")},
                        .scores = {join_levels(graph, head.scores, "scores")},
                        .objectness = {join_levels(graph, head.objectness, "objectness")},
                        .classes = 1,
                        .capacity = recipe.max_det};
  const bool is_yunet = recipe.head == Head::yunet;
  detect.rule = {
      .coding = is_yunet ? vision::BoxCoding::grid_exp : vision::BoxCoding::grid_distances,
      .grid = head.grid,
      .objectness_power = is_yunet ? 0.5F : 0,
      .score_inclusive = true,
      .suppression = is_yunet ? vision::Suppression::truncated : vision::Suppression::plus_one,
      .clip = false};
  const ValueId points = join_levels(graph, head.points, "points");
  ValueId found = detect.add_to(graph, image.table, image.canvas);
  if (points != kNoValue) {
    found = vision::add_find_points(graph, image.table, image.canvas, found, points, head.grid);
  }
  graph.outputs = {found};
}

template <class Row>
std::vector<Row> rows_in_use(const Tensor& table) {
  Row first{};
  std::memcpy(&first, table.data(), sizeof first);
  std::vector<Row> rows(first.count);
  if (!rows.empty()) std::memcpy(rows.data(), table.data(), rows.size() * sizeof first);
  return rows;
}

template <class Row>
Face face_of(const Row& row) {
  return {.box = {row.box.x1, row.box.y1, row.box.x2, row.box.y2}, .score = row.score};
}

template <class T>
T checked(std::string_view name, std::optional<T> given, T fallback, T low, T high) {
  const T value = given.value_or(fallback);
  const bool fits = value >= low && value <= high;
  if (!fits) fail("{} is {}, expected {} to {}", name, value, low, high);
  return value;
}

}  // namespace

FinderRecipe FinderRecipe::built_in(std::string_view name) {
  Preprocessing input{.multiple = 32, .fill = std::array<double, 3>{}};
  if (name == "yunet") {
    input.fit = Fit::original;
    input.fixed_fit = Fit::top_left;
    input.longest = 1920;
    input.colours = vision::Colours::bgr;
    return {Head::yunet, input, 0.6F, 0.3F};
  }
  if (name != "scrfd") {
    fail("there is no face detection recipe \"{}\": expected yunet, scrfd or a TOML file", name);
  }
  input.fit = Fit::top_left;
  input.mean.fill(127.5);
  input.deviation.fill(128);
  return {Head::scrfd, input, 0.5F, 0.4F};
}

void FinderRecipe::read(Settings& settings) {
  conf = static_cast<float>(settings.number("conf", 0, 1).value_or(conf));
  iou = static_cast<float>(settings.number("iou", 0, 1).value_or(iou));
  max_det = settings.integer("max_det", 1, kMostFaces).value_or(max_det);
  if (std::optional<Settings> table = settings.table("input")) {
    input.read(*table);
    table->refuse_unknown();
  }
}

FaceFinder::FaceFinder(const StageSetup& setup, const FaceOptions& face_options)
    : model_(model_of(Engine(setup.model, setup.options))) {
  const Graph& graph = model_->graph();
  const std::optional<HeadOutputs> yunet = yunet_outputs(graph);
  const RecipeChoice choice = setup.recipe_choice();
  recipe_ = choice.resolve<FinderRecipe>(yunet ? "yunet" : "scrfd");
  recipe_.conf = checked("conf", face_options.conf, recipe_.conf, 0.0F, 1.0F);
  recipe_.iou = checked("iou", face_options.iou, recipe_.iou, 0.0F, 1.0F);
  recipe_.max_det = checked("max_det", face_options.max_det, recipe_.max_det, 1, kMostFaces);

  const bool is_yunet = recipe_.head == Head::yunet;
  const HeadOutputs head = with_context(model_->name(), [&] {
    const std::optional<HeadOutputs> found = is_yunet ? yunet : scrfd_outputs(graph);
    if (!found) refuse_outputs(graph, choice.base.empty() ? "yunet or scrfd" : choice.base);
    return *found;
  });
  log(LogLevel::info, "detection: {} with the recipe {}", model_->name(),
      is_yunet ? "yunet" : "scrfd");
  gives_points_ = !head.points.empty();
  network_ = std::make_unique<ImageNetwork>(
      model_, recipe_.input, setup.options.max_batch.value_or(1),
      [&](ImageGraph& image) { add_decoding(image, head, recipe_); });
}

vision::ImageRow FaceFinder::placed(vision::ImageRow row, vision::Size canvas) const {
  network_->preprocessing().place(row, {0, 0, row.width, row.height}, canvas);
  if (recipe_.head == Head::scrfd && network_->preprocessing().fit == Fit::top_left) {
    // InsightFace undoes the height's scale along both axes.
    row.back_x = row.back_y = static_cast<float>(row.step_y);
  }
  row.min_score = recipe_.conf;
  row.max_overlap = recipe_.iou;
  row.max_detections = recipe_.max_det;
  return row;
}

std::vector<Face> FaceFinder::faces_in(const Tensor& rows) const {
  std::vector<Face> faces;
  if (!gives_points_) {
    for (const auto& row : rows_in_use<vision::Detection>(rows)) faces.push_back(face_of(row));
    return faces;
  }
  for (const auto& row : rows_in_use<vision::FoundFace>(rows)) {
    Face& face = faces.emplace_back(face_of(row));
    for (const vision::Point& point : row.points) face.points.push_back({point.x, point.y});
  }
  return faces;
}

std::vector<std::vector<Face>> FaceFinder::find(Executor& executor,
                                                std::span<const vision::ImageRow> images) const {
  // Extra padding would change an image's result, so only those with one canvas share a pass.
  std::map<std::pair<int, int>, std::vector<std::size_t>> by_canvas;
  for (std::size_t index = 0; index < images.size(); ++index) {
    const vision::Size canvas = network_->canvas_for({images[index].width, images[index].height});
    by_canvas[{canvas.width, canvas.height}].push_back(index);
  }
  std::vector<std::vector<Face>> faces(images.size());
  for (const auto& [size, members] : by_canvas) {
    const vision::Size canvas{size.first, size.second};
    std::vector<vision::ImageRow> rows;
    for (const std::size_t index : members) rows.push_back(placed(images[index], canvas));
    const Tensor found = with_context(
        model_->name(), [&] { return network_->run(executor, table_over(rows), canvas)[0]; });
    for (std::int64_t row = 0; row < std::ssize(members); ++row) {
      faces[members[row]] = faces_in(found.rows(row, row + 1));
    }
  }
  return faces;
}

}  // namespace foveal::faces
