// The preprocessing that Ultralytics' and RF-DETR's exporters state in the model itself.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "tasks/feeding/config_files.h"
#include "tasks/feeding/json_fields.h"
#include "tasks/feeding/statement.h"
#include "tasks/metadata.h"

namespace foveal {
namespace {

std::string metadata_text(const Graph& graph, const std::string& key) {
  const auto found = graph.metadata.find(key);
  return found != graph.metadata.end() ? found->second : "";
}

/// Its predictor pads a dynamic export only as far as the stride asks.
void put_letterbox(Statement& statement, const ImageInput& input) {
  statement.put_text("fit", "letterbox");
  statement.put("fill", 114);
  statement.put("unscale_by_axis", true);
  statement.put("minimal", input.size.width == 0 && input.size.height == 0);
}

Statement from_ultralytics(const Graph& graph, const Recipe& recipe) {
  const ImageInput input = require_image_input(graph);
  Statement statement{.source = "the metadata"};
  statement.put_levels(1.0 / 255, {0}, {1});
  if (const std::vector<double> sides = metadata_numbers(graph.metadata, "imgsz"); !sides.empty()) {
    const std::string key = "metadata \"imgsz\"";
    if (sides.size() > 2) fail("{} is not [height, width]", key);
    statement.size = {as_side(sides.back(), key), as_side(sides.front(), key)};
  }

  const std::string task = metadata_text(graph, "task");
  if (task == "classify") {
    const vision::Size size = input.size.width > 0 ? input.size : statement.size;
    statement.put_text("fit", size.width == size.height ? "crop" : "stretch");
    statement.put_text("filter", "pillow");
    statement.put_text("crop_mode", "centre");
    statement.put("crop_fraction", 1);
    statement.put_text("crop_offset", "nearest");
    return statement;
  }

  statement.put_text("filter", "opencv");
  for (const double stride : metadata_numbers(graph.metadata, "stride")) {
    statement.put("multiple", as_side(stride, "metadata \"stride\""));
  }
  // Older exports do not name their head, and RT-DETR's then has only its recipe to go by.
  const std::string head = ascii_lower(metadata_text(graph, "head"));
  const bool is_detr = head.empty() ? recipe.task == "detect" && recipe.input.fit == Fit::stretch
                                    : head.find("detr") != std::string::npos;
  if (is_detr || task == "depth") {
    statement.put_text("fit", "stretch");
  } else {
    put_letterbox(statement, input);
  }
  return statement;
}

Statement from_rf_detr(const Json& contract) {
  Statement statement{.source = "the metadata"};
  statement.put_text("fit", "stretch");
  statement.put_text("filter", flag_of(contract, "resize_antialias") ? "pillow" : "opencv");
  if (const std::string filter = text_of(contract, "resize_interpolation");
      !filter.empty() && filter != "bilinear") {
    statement.refusals["filter"] = "resize_interpolation " + printable(filter);
  }
  statement.put_levels(positive_of(contract, "pixel_scale", 1.0 / 255),
                       numbers_of(contract, "means", {0}), numbers_of(contract, "stds", {1}));
  if (text_of(contract, "channel_order") == "BGR") statement.put_text("colours", "bgr");
  if (const std::vector<double> shape = numbers_of(contract, "input_shape"); shape.size() == 4) {
    statement.size = {as_side(shape[3], "input_shape"), as_side(shape[2], "input_shape")};
  }
  return statement;
}

bool is_from_ultralytics(const Graph& graph) {
  const Metadata& metadata = graph.metadata;
  return metadata_text(graph, "author") == "Ultralytics" ||
         (metadata.contains("task") && metadata.contains("imgsz") && metadata.contains("names"));
}

}  // namespace

bool describes_itself(const Graph& graph) {
  return is_from_ultralytics(graph) || graph.metadata.contains(kRfDetrKey);
}

std::optional<Statement> from_metadata(const Graph& graph, const Recipe& recipe) {
  if (graph.metadata.contains(kRfDetrKey)) {
    return with_context(fmt::format("metadata \"{}\"", kRfDetrKey),
                        [&] { return from_rf_detr(parse_json(graph.metadata.at(kRfDetrKey))); });
  }
  // A box cannot be letterboxed.
  const bool serves = recipe.task != "embed" || metadata_text(graph, "task") == "classify";
  if (!is_from_ultralytics(graph) || !serves) return std::nullopt;
  return from_ultralytics(graph, recipe);
}

std::optional<Statement> from_export_names(const Graph& graph, const ImageInput& input,
                                           const Recipe& recipe) {
  // YOLOv5's own exporter gives the same names, and stores a stride. It pads to the full size.
  const bool is_yolov5 = std::ranges::count(recipe.head.columns, Packed::objectness) > 0 ||
                         graph.metadata.contains("stride");
  if (recipe.input.fit != Fit::letterbox || is_yolov5 || graph.outputs.empty()) return std::nullopt;
  const Value& picture = graph[graph.inputs[input.index]];
  const std::vector<std::string>& axes = picture.dim_names;
  if (picture.name != "images" || graph[graph.outputs[0]].name != "output0" || axes.size() != 4 ||
      axes[0] != "batch" || axes[2] != "height" || axes[3] != "width") {
    return std::nullopt;
  }
  Statement statement{.is_assumed = true};
  put_letterbox(statement, input);
  return statement;
}

}  // namespace foveal
