#include "tools/eval/coco_fields.h"

#include <cmath>

#include "core/error.h"
#include "core/limits.h"
#include "core/text.h"
#include "tools/eval/polygons.h"

namespace foveal::eval {
namespace {

Runs read_rle(const JsonRecord& record, const DatasetImage& image) {
  const auto [height, width] = read_array<2>(record, "segmentation.size");
  if (height != image.height || width != image.width) {
    fail("the mask's size is [{}, {}], but its image's height and width are [{}, {}]", height,
         width, image.height, image.width);
  }
  constexpr std::string_view kCounts = "segmentation.counts";
  Runs runs;
  const JsonField* counts = record.find(kCounts);
  if (counts != nullptr && counts->type == JsonField::Type::text) {
    runs = expand_runs(counts->text);
  } else {
    for (const double run : record.numbers(kCounts)) {
      if (run < 0 || run > limits::kImagePixels || run != std::floor(run)) {
        fail("the mask's counts hold a run of {}", run);
      }
      runs.push_back(static_cast<std::uint32_t>(run));
    }
  }
  check_runs(runs, image.width * image.height);
  return runs;
}

}  // namespace

std::optional<Runs> read_segmentation(const JsonRecord& record, const DatasetImage& image) {
  const JsonField* field = record.find("segmentation");
  if (field == nullptr) return std::nullopt;
  if (image.width == 0) {
    fail("a mask needs its image's width and height, which the image {} lacks",
         printable(image.id));
  }
  if (field->type == JsonField::Type::object) return read_rle(record, image);

  const std::span<const double> numbers = record.numbers("segmentation");
  std::vector<Polygon> polygons;
  std::size_t begin = 0;
  for (const std::size_t end : field->ends) {
    polygons.push_back(numbers.subspan(begin, end - begin));
    begin = end;
  }
  if (begin < numbers.size()) polygons.push_back(numbers.subspan(begin));
  if (std::ranges::all_of(polygons, [](Polygon polygon) { return polygon.size() < 6; })) {
    fail("\"segmentation\" has no polygon of three corners or more, as [[x, y, x, y, x, y, ...]]");
  }
  return rasterize(polygons, image.width, image.height);
}

std::vector<double> read_keypoints(const JsonRecord& record) {
  if (record.find("keypoints") == nullptr) return {};
  const std::span<const double> numbers = record.numbers("keypoints");
  if (numbers.size() % 3 != 0) {
    fail("\"keypoints\" has {} numbers; expected x, y and visibility for each", numbers.size());
  }
  return {numbers.begin(), numbers.end()};
}

}  // namespace foveal::eval
