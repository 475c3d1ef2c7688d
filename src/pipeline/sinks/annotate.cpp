// What each kind of column looks like in a picture.

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "foveal/output.h"
#include "media/draw.h"
#include "pipeline/sinks/rows.h"
#include "pipeline/task.h"
#include "tasks/image_table.h"

namespace foveal::pipeline {
namespace {

/// More named numbers than this would hide the picture.
constexpr std::size_t kMostNumbers = 4;

/// The label is what the row is and how surely, then its details: "face 0.93, age 31, no mask".
media::Annotation annotate(const Result& result, std::size_t row) {
  const Schema& schema = result.schema();
  media::Annotation shown;
  // A row without a class is one of the "faces", say.
  std::string name = schema.key.substr(0, schema.key.size() - (schema.key.ends_with('s') ? 1 : 0));
  float score = row_of(result["scores"], row)[0];
  std::string details;
  for (std::size_t index = 0; index < schema.columns.size(); ++index) {
    const Column& column = schema.columns[index];
    const Tensor& values = result.columns()[index];
    switch (column.kind) {
      case Column::Kind::box:
        shown.box = box_at(values, row);
        break;
      case Column::Kind::points:
        for (auto points = row_of(values, row); !points.empty(); points = points.subspan(2)) {
          shown.points.push_back({points[0], points[1]});
        }
        break;
      case Column::Kind::class_id:
        shown.colour = values.values<const std::int32_t>()[row];
        name = label_of(shown.colour, schema);
        break;
      case Column::Kind::match: {
        const Match match = match_at(column, values, row);
        name = std::filesystem::path(match.source).stem();
        score = match.cosine;
        break;
      }
      case Column::Kind::probability: {
        const float probability = row_of(values, row)[0];
        if (column.name == "scores" || std::isnan(probability)) break;
        details += fmt::format(", {}{}", probability > 0.5F ? "" : "no ", column.key);
        if (probability > 0.5F) ++shown.colour;
        break;
      }
      case Column::Kind::number:
        details += fmt::format(", {} {:.2f}", column.key, row_of(values, row)[0]);
        break;
      case Column::Kind::named_numbers:
        if (column.names.size() > kMostNumbers) break;
        for (std::size_t i = 0; i < column.names.size(); ++i) {
          details += fmt::format(", {} {:.3g}", column.names[i], row_of(values, row)[i]);
        }
        break;
      case Column::Kind::vector:
      case Column::Kind::flag:
        break;
    }
  }
  shown.label = fmt::format("{} {:.2f}{}", name, score, details);
  return shown;
}

}  // namespace
}  // namespace foveal::pipeline

foveal::Image foveal::draw(const Image& image, const Result& result) {
  check_image(image);
  std::vector<media::Annotation> annotations;
  annotations.reserve(result.size());
  for (std::size_t row = 0; row < result.size(); ++row) {
    annotations.push_back(pipeline::annotate(result, row));
  }
  return media::draw(pipeline::on_host(image), annotations);
}
