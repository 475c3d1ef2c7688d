#include "tools/eval/ultralytics_labels.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "formats/box_table.h"
#include "pipeline/inputs.h"
#include "tools/eval/polygons.h"

namespace foveal::eval {
namespace {

namespace fs = std::filesystem;

/// The class, then the box's centre and size.
constexpr std::size_t kBoxColumns = 5;

/// The image's path, with "labels" for its last folder called "images", and ending in .txt.
fs::path label_path_for(const fs::path& image) {
  constexpr std::string_view kImages = "/images/";
  std::string path = fs::path(image).replace_extension(".txt");
  if (const std::size_t at = path.rfind(kImages); at != std::string::npos) {
    path.replace(at, kImages.size(), "/labels/");
  }
  return path;
}

/// Where the images' folder is a link, the labels may lie beside the link or its target.
fs::path label_file_of(const fs::path& image) {
  std::error_code ignored;
  const fs::path path = fs::absolute(image).lexically_normal();
  fs::path beside = label_path_for(path);
  if (fs::exists(fs::symlink_status(beside, ignored))) return beside;
  const fs::path real =
      label_path_for(fs::canonical(path.parent_path(), ignored) / path.filename());
  return fs::exists(real, ignored) ? real : beside;
}

std::vector<double> numbers_of(std::string_view line) {
  std::vector<double> numbers;
  while (!line.empty()) {
    const std::string_view word = line.substr(0, line.find_first_of(" \t"));
    const std::optional<double> number = number_in(std::string(word));
    if (!number || !std::isfinite(*number)) {
      fail("\"{}\" is not a number; expected a class and coordinates, with spaces between",
           printable(word.substr(0, 40)));
    }
    numbers.push_back(*number);
    line = trim(line.substr(word.size()));
  }
  return numbers;
}

/// The corner of a rotated box, or a keypoint, may lie somewhat outside its image.
double to_pixels(double fraction, std::int64_t size) {
  if (fraction < -0.5 || fraction > 1.5) {
    fail("the coordinate {} is not a fraction of the image's size, from 0 to 1", fraction);
  }
  return fraction * static_cast<double>(size);
}

void read_label_box(std::span<const double> row, const DatasetImage& image, Object& truth) {
  if (row[3] < 0 || row[4] < 0) fail("the box has a negative width or height");
  const double x = to_pixels(row[1], image.width);
  const double y = to_pixels(row[2], image.height);
  const double width = to_pixels(row[3], image.width);
  const double height = to_pixels(row[4], image.height);
  truth.box = {x - width / 2, y - height / 2, width, height};
  truth.area = width * height;
}

void read_label_keypoints(std::span<const double> numbers, std::size_t each,
                          const DatasetImage& image, Object& truth) {
  for (std::size_t at = 0; at < numbers.size(); at += each) {
    const double x = numbers[at];
    const double y = numbers[at + 1];
    if (each == 3 ? numbers[at + 2] > 0 : x >= 0 && y >= 0) {
      truth.keypoints.insert(truth.keypoints.end(),
                             {to_pixels(x, image.width), to_pixels(y, image.height), 1});
      truth.has_labelled_keypoints = true;
    } else {
      truth.keypoints.insert(truth.keypoints.end(), 3, 0);
    }
  }
}

void read_label_polygon(std::span<const double> numbers, const DatasetImage& image, Object& truth) {
  std::vector<double> corners(numbers.size());
  for (std::size_t i = 0; i < corners.size(); ++i) {
    corners[i] = to_pixels(numbers[i], i % 2 == 0 ? image.width : image.height);
  }
  const Runs mask = rasterize(std::array{Polygon(corners)}, image.width, image.height);
  truth.mask = compress_runs(mask);
  truth.area = mask_area(mask);
  truth.box = bounds_of(corners, 2);
  if (corners.size() == 8) truth.rotated = rotated_box_of(corners);
}

Object truth_in(std::span<const double> row, const Dataset& dataset, std::size_t image_index,
                std::size_t keypoint_numbers) {
  const DatasetImage& image = dataset.images[image_index];
  if (row[0] < 0 || row[0] >= dataset.categories.size() || row[0] != std::floor(row[0])) {
    fail("the class is {}, but {} has the classes 0 to {}", row[0], dataset.name,
         dataset.categories.size() - 1);
  }
  Object truth{.image = image_index, .category = static_cast<std::int64_t>(row[0])};
  const std::size_t columns = kBoxColumns + dataset.keypoint_count * keypoint_numbers;
  if (row.size() == columns) {
    read_label_box(row, image, truth);
    read_label_keypoints(row.subspan(kBoxColumns), keypoint_numbers, image, truth);
  } else if (dataset.keypoint_count > 0) {
    fail("there are {} numbers; by kpt_shape, expected {}", row.size(), columns);
  } else if (row.size() > kBoxColumns && row.size() % 2 == 1) {
    read_label_polygon(row.subspan(1), image, truth);
  } else {
    fail(
        "there are {} numbers; expected a class and then a box's centre and size, or a polygon's "
        "corners. Keypoints need kpt_shape in {}",
        row.size(), dataset.name);
  }
  return truth;
}

/// Returns how many rows it left out as repeats, as Ultralytics does.
std::size_t read_label_rows(const fs::path& file, Dataset& dataset, std::size_t image,
                            std::size_t keypoint_numbers) {
  const std::string text = read_text(file);
  const std::vector<Line> lines = lines_of(text);
  std::set<std::vector<double>> rows;
  for (const Line& line : lines) {
    const auto place = [&] {
      return fmt::format("{}: line {}", printable(file.string()), line.number);
    };
    try {
      const auto [row, is_new] = rows.insert(numbers_of(line.text));
      if (!is_new) continue;
      Object truth = truth_in(*row, dataset, image, keypoint_numbers);
      dataset.note(Kind::masks, !truth.mask.empty(), place);
      dataset.note(Kind::rotated, !truth.mask.empty() && row->size() == 9, place);
      dataset.truths.push_back(std::move(truth));
    } catch (const Error&) {
      rethrow_with_context(place());
    }
  }
  return lines.size() - rows.size();
}

}  // namespace

void read_ultralytics_labels(Dataset& dataset, std::size_t keypoint_numbers) {
  std::size_t files = 0;
  std::size_t backgrounds = 0;
  std::size_t repeats = 0;
  for (std::size_t image = 0; image < dataset.images.size(); ++image) {
    if (dataset.images[image].is_skipped) continue;
    const fs::path file = label_file_of(dataset.images[image].path);
    std::error_code ignored;
    // A link that leads nowhere, or a folder that may not be read, is no background.
    if (fs::symlink_status(file, ignored).type() == fs::file_type::not_found) {
      ++backgrounds;
      continue;
    }
    ++files;
    repeats += read_label_rows(file, dataset, image, keypoint_numbers);
  }
  if (files == 0) {
    fail("{}: no image has a label file, such as {}", dataset.name,
         printable(label_file_of(dataset.images[0].path).string()));
  }
  if (backgrounds > 0) {
    log(LogLevel::warning, "{}: {} of {} images have no label file, and count as backgrounds",
        dataset.name, backgrounds, backgrounds + files);
  }
  if (repeats > 0)
    log(LogLevel::warning, "{}: {} repeated labels count once", dataset.name, repeats);
  dataset.kinds.insert(Kind::boxes);
  if (dataset.keypoint_count > 0) dataset.kinds.insert(Kind::keypoints);
}

void warn_of_labels_without_images(const fs::path& folder,
                                   const std::vector<DatasetImage>& images) {
  std::set<fs::path> expected;
  for (const DatasetImage& image : images) expected.insert(label_file_of(image.path));
  std::vector<std::string> spare;
  const auto visit = [&](const pipeline::Input& file) {
    // LabelImg keeps the names of the classes among the labels.
    const bool is_label = !file.stray && file.name.ends_with(".txt") && file.name != "classes.txt";
    if (is_label && !expected.contains(file.path)) spare.push_back(file.path);
  };
  pipeline::list_inputs({label_file_of(folder / "any.jpg").parent_path().string()}, {}, visit);
  if (spare.empty()) return;
  log(LogLevel::warning, "{} label files have no image, and are not scored; the first is {}",
      spare.size(), printable(spare[0]));
}

}  // namespace foveal::eval
