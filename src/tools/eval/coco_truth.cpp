// COCO's JSON file of annotations.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/error.h"
#include "core/limits.h"
#include "core/log.h"
#include "core/text.h"
#include "tools/eval/coco_fields.h"
#include "tools/eval/image_files.h"
#include "tools/eval/polygons.h"

namespace foveal::eval {
namespace {

namespace fs = std::filesystem;

/// CVAT writes a rotated box as the `bbox` before its turn, and an attribute in degrees clockwise.
/// Returns whether the record is one.
bool read_turned_box(const JsonRecord& record, Object& truth) {
  const JsonField* degrees = record.find("attributes.rotation");
  if (degrees == nullptr || degrees->type != JsonField::Type::number) return false;
  const auto [left, top, width, height] = truth.box;
  const double angle = degrees->number / 180 * std::numbers::pi;
  truth.rotated = {left + width / 2, top + height / 2, width, height, angle};
  const double cos = std::abs(std::cos(angle));
  const double sin = std::abs(std::sin(angle));
  const double across = width * cos + height * sin;
  const double down = width * sin + height * cos;
  truth.box = {left + (width - across) / 2, top + (height - down) / 2, across, down};
  return true;
}

class TruthReader {
 public:
  explicit TruthReader(Dataset& dataset) : dataset_(dataset) {}

  /// The images and categories, which may come after the annotations that refer to them.
  void read_tables(std::string_view text, bool needs_files) {
    const std::set<std::string> lists = read_json_lists(
        text, {{"images", [&](const JsonRecord& record) { add_image(record, needs_files); }},
               {"categories", [&](const JsonRecord& record) { add_category(record); }}});
    for (const char* list : {"images", "categories"}) {
      if (!lists.contains(list)) fail("not COCO's annotations: it has no list \"{}\"", list);
    }
    // pycocotools' order, which ranks equal scores.
    std::ranges::sort(dataset_.images, [&](const DatasetImage& a, const DatasetImage& b) {
      const bool by_length = ids_are_numbers_ && a.id.size() != b.id.size();
      return by_length ? a.id.size() < b.id.size() : a.id < b.id;
    });
    std::ranges::sort(dataset_.categories, {}, &Category::id);
    for (std::size_t i = 0; i < images_.size(); ++i) images_[dataset_.images[i].id] = i;
    for (std::size_t i = 0; i < categories_.size(); ++i) categories_[dataset_.categories[i].id] = i;
  }

  void read_annotations(std::string_view text) {
    read_json_lists(text, {{"annotations", [&](const JsonRecord& record) { add_truth(record); }}});
    if (!first_repeat_.empty()) {
      log(LogLevel::warning,
          "{}: an annotation's id is repeated. Each annotation counts here, but pycocotools "
          "would mix them up",
          first_repeat_);
    } else if (ids_.contains("0")) {
      log(LogLevel::info,
          "{}: the annotation whose id is 0 counts here, but pycocotools never counts it as found",
          dataset_.name);
    }
  }

 private:
  void add_image(const JsonRecord& record, bool needs_file) {
    DatasetImage image{.id = record.text("id")};
    if (!images_.emplace(image.id, 0).second) fail("the id {} is repeated", printable(image.id));
    ids_are_numbers_ &= record.find("id")->type == JsonField::Type::number;
    if (needs_file || record.find("file_name") != nullptr) image.path = record.text("file_name");
    if (record.find("width") != nullptr || record.find("height") != nullptr) {
      image.width = record.whole_number("width");
      image.height = record.whole_number("height");
      if (image.width < 1 || image.height < 1 ||
          image.width > limits::kImagePixels / image.height) {
        fail("the size is {}x{}; expected 1 to {} pixels", image.width, image.height,
             limits::kImagePixels);
      }
    }
    dataset_.images.push_back(std::move(image));
  }

  void add_category(const JsonRecord& record) {
    const std::int64_t id = record.whole_number("id");
    if (!categories_.emplace(id, 0).second) fail("the id {} is repeated", id);
    const bool is_named = record.find("name") != nullptr;
    dataset_.categories.push_back({id, record.text(is_named ? "name" : "id")});
  }

  void add_truth(const JsonRecord& record) {
    const auto image = images_.find(record.text("image_id"));
    if (image == images_.end()) fail("no image has the id {}", printable(record.text("image_id")));
    const auto category = categories_.find(record.whole_number("category_id"));
    if (category == categories_.end())
      fail("no category has the id {}", record.text("category_id"));
    if (dataset_.images[image->second].is_skipped) return;
    const auto place = [&] { return fmt::format("{}: {}", dataset_.name, record.place()); };

    Object truth{.image = image->second, .category = category->second};
    truth.box = read_array<4>(record, "bbox");
    if (truth.box[2] < 0 || truth.box[3] < 0) fail("\"bbox\" has a negative width or height");
    dataset_.kinds.insert(Kind::boxes);
    truth.is_crowd = record.number_if_given("iscrowd").value_or(0) != 0;

    const std::optional<Runs> mask = read_segmentation(record, dataset_.images[truth.image]);
    dataset_.note(Kind::masks, mask.has_value(), place);
    if (mask) truth.mask = compress_runs(*mask);
    truth.area = record.number_if_given("area").value_or(mask ? mask_area(*mask)
                                                              : truth.box[2] * truth.box[3]);
    if (truth.area < 0) fail("\"area\" is negative");

    const JsonField* outline = record.find("segmentation");
    const bool has_four_corners = outline != nullptr && outline->numbers.size() == 8;
    const bool is_turned_box = outline == nullptr && read_turned_box(record, truth);
    dataset_.note(Kind::rotated, has_four_corners || is_turned_box, place);
    if (has_four_corners) truth.rotated = rotated_box_of(outline->numbers);

    add_keypoints(record, truth);
    if (record.find("id") != nullptr) {
      if (!ids_.insert(record.text("id")).second && first_repeat_.empty()) first_repeat_ = place();
    }
    dataset_.truths.push_back(std::move(truth));
  }

  void add_keypoints(const JsonRecord& record, Object& truth) {
    truth.keypoints = read_keypoints(record);
    if (truth.keypoints.empty()) return;
    const std::size_t count = truth.keypoints.size() / 3;
    if (dataset_.kinds.insert(Kind::keypoints).second) dataset_.keypoint_count = count;
    if (count != dataset_.keypoint_count) {
      // Each category may have its own skeleton, but a model has one.
      dataset_.note(Kind::keypoints, false,
                    [&] { return fmt::format("{}: {}", dataset_.name, record.place()); });
    }
    double labelled = 0;
    for (std::size_t i = 0; i < count; ++i) labelled += truth.keypoints[3 * i + 2] > 0 ? 1 : 0;
    truth.has_labelled_keypoints = record.number_if_given("num_keypoints").value_or(labelled) != 0;
  }

  Dataset& dataset_;
  /// Indices by id.
  std::unordered_map<std::string, std::size_t> images_;
  std::unordered_map<std::int64_t, std::int64_t> categories_;
  bool ids_are_numbers_ = true;
  std::unordered_set<std::string> ids_;
  std::string first_repeat_;
};

/// Labelling tools write the folders of their own machine into `file_name`. Its last part alone
/// will do, unless two images share that.
void locate_images(std::vector<DatasetImage>& images, const fs::path& folder) {
  const auto last_part = [](const std::string& path) {
    return path.substr(path.find_last_of("/\\") + 1);
  };
  std::unordered_map<std::string, int> uses;
  for (const DatasetImage& image : images) ++uses[last_part(image.path)];
  for (DatasetImage& image : images) {
    std::vector names{image.path, image.path};
    std::ranges::replace(names[1], '\\', '/');
    if (uses[last_part(image.path)] == 1) names.push_back(last_part(image.path));
    const auto found = std::ranges::find_if(names, [&](const std::string& name) {
      std::error_code ignored;
      return fs::exists(folder / name, ignored);
    });
    image.path = folder / (found == names.end() ? image.path : *found);
  }
}

}  // namespace

Dataset read_coco_truth(const fs::path& file, const fs::path& folder, const EvalOptions& options) {
  Dataset dataset{.format = Dataset::Format::coco, .name = file};
  const std::string text = read_text(file);
  TruthReader reader(dataset);
  with_context(dataset.name, [&] { reader.read_tables(text, !folder.empty()); });
  if (!folder.empty()) {
    locate_images(dataset.images, folder);
    check_image_files(dataset, options);
  }
  with_context(dataset.name, [&] { reader.read_annotations(text); });
  return dataset;
}

}  // namespace foveal::eval
