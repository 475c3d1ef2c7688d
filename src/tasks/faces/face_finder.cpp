#include "tasks/faces/face_finder.h"

#include <algorithm>
#include <iterator>
#include <string>

#include "core/error.h"
#include "core/log.h"
#include "tasks/detector_state.h"
#include "tasks/head.h"
#include "tasks/image_table.h"

namespace foveal::faces {
namespace {

constexpr int kMostFaces = 5000;

/// Of the two families, only YuNet has objectness.
std::string_view usual_recipe(const Graph& graph) {
  const auto is_objectness = [&](ValueId id) { return graph[id].name == "obj_8"; };
  return std::ranges::any_of(graph.outputs, is_objectness) ? "yunet" : "scrfd";
}

BoundHead bind_faces(const Model& model, const Recipe& recipe) {
  BoundHead bound = bind_head(model.graph(), head_of(model, recipe.input), recipe);
  if (bound.levels.boxes.empty() || bound.classes != 1) {
    fail(
        "recipe {} is not a face detector's: expected layout = \"per_level\" and one class, as in "
        "yunet and scrfd",
        recipe.name);
  }
  bound.op.capacity = recipe.max_det;
  return bound;
}

template <class Row>
Face face_of(const Row& row) {
  return {.box = {row.box.x1, row.box.y1, row.box.x2, row.box.y2}, .score = row.score};
}

}  // namespace

FaceFinder::FaceFinder(const StageSetup& setup, const FaceOptions& face_options)
    : model_(model_of(Engine(setup.model, setup.options))),
      recipe_(setup.load(usual_recipe(model_->graph()), Recipe::Task::detect)) {
  recipe_.warn_of_stage_keys("detection");
  set_if(recipe_.conf, face_options.conf);
  set_if(recipe_.iou, face_options.iou);
  set_if(recipe_.max_det, face_options.max_det);
  check_thresholds({recipe_.conf, recipe_.iou, recipe_.max_det}, kMostFaces);

  const std::string context =
      model_->name() +
      (setup.recipe.empty() ? ": its outputs are not those of yunet or scrfd" : "");
  const BoundHead bound = with_context(context, [&] { return bind_faces(*model_, recipe_); });
  log(LogLevel::info, "detection: {} with the recipe {}", model_->name(), recipe_.name);
  gives_points_ = !bound.levels.points.empty();
  network_ = std::make_unique<ImageNetwork>(
      model_, recipe_.input, setup.options.max_batch.value_or(1), [&](ImageGraph& image) {
        bound.append_to(image.graph, image.table, image.canvas, gives_points_);
      });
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
  std::vector<std::vector<Face>> faces(images.size());
  for (const CanvasGroup& group : network_->group_by_canvas(images)) {
    const std::vector<std::size_t>& members = group.members;
    std::vector<vision::ImageRow> rows;
    rows.reserve(members.size());
    for (const std::size_t index : members) {
      rows.push_back(detection_row(images[index], *network_, group.canvas, recipe_));
    }
    const Tensor found = with_context(
        model_->name(), [&] { return network_->run(executor, table_over(rows), group.canvas)[0]; });
    for (std::int64_t row = 0; row < std::ssize(members); ++row) {
      faces[members[row]] = faces_in(found.rows(row, row + 1));
    }
  }
  return faces;
}

}  // namespace foveal::faces
