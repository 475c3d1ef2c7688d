// A face as a row of a Result, and as a struct.
#include <cmath>
#include <iterator>

#include "foveal/faces.h"
#include "tasks/boxes.h"

namespace foveal {

const Schema& FacePipeline::schema() {
  using enum Column::Kind;
  // In the order of the stages.
  static const Schema kAll{"faces",
                           {{"boxes", "box", box},
                            {"scores", "score", probability},
                            {"points", "points", points},
                            {"landmarks", "landmarks", points},
                            {"quality", "quality", number},
                            {"vectors", "vector", vector},
                            {"attributes", "attributes", named_numbers},
                            {"mask", "mask", probability}}};
  return kAll;
}

std::vector<Face> to_faces(const Result& result) {
  std::vector<Face> faces;
  for (const Box& box : boxes_in(result["boxes"])) {
    const std::int64_t row = std::ssize(faces);
    // Empty if the result lacks the column.
    const auto values = [&](std::string_view name) {
      const Tensor* column = result.find(name);
      return column == nullptr ? std::span<float>() : column->rows(row, row + 1).values<float>();
    };
    const auto points = [&](std::string_view name) {
      const std::span flat = values(name);
      std::vector<std::array<float, 2>> pairs;
      for (std::size_t at = 0; at < flat.size(); at += 2) pairs.push_back({flat[at], flat[at + 1]});
      return pairs;
    };
    const auto number = [&](std::string_view name) {
      const std::span one = values(name);
      return one.empty() || std::isnan(one[0]) ? std::nullopt : std::optional(one[0]);
    };
    const std::span vector = values("vectors");
    Face& face = faces.emplace_back(Face{.box = box,
                                         .score = number("scores").value_or(0),
                                         .points = points("points"),
                                         .landmarks = points("landmarks"),
                                         .quality = number("quality"),
                                         .vector = {vector.begin(), vector.end()},
                                         .mask = number("mask")});
    const std::span attributes = values("attributes");
    for (std::size_t at = 0; at < attributes.size(); ++at) {
      face.attributes[result.schema().find("attributes")->names[at]] = attributes[at];
    }
  }
  return faces;
}

}  // namespace foveal
