// Ultralytics' data.yaml: its classes, and where its images are.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "formats/labels.h"
#include "formats/yaml.h"
#include "foveal/unstable/syntax.h"
#include "tools/eval/image_files.h"
#include "tools/eval/ultralytics_labels.h"

namespace foveal::eval {
namespace {

namespace fs = std::filesystem;

/// Ultralytics' estimate of how much of its box an object fills.
constexpr double kFilledShare = 0.53;
constexpr double kLargestCount = 1 << 20;

class DataFile {
 public:
  explicit DataFile(fs::path path) : path_(std::move(path)), text_(read_text(path_)) {
    keys_ = with_context(path_.string(), [&] { return parse_yaml(text_); });
    if (!keys_.is_object()) fail("{}: not a dataset: expected keys such as val", path_.string());
  }

  bool has(const std::string& key) const { return keys_.contains(key) && !keys_[key].is_null(); }

  /// Calls `body` with the key's value, if it has one. Errors name its line.
  template <class Body>
  void read(const std::string& key, const Body& body) const {
    if (!has(key)) return;
    std::string place = path_;
    for (const Line& line : lines_of(text_)) {
      const bool is_outer = line.text.data() == text_.data() || line.text.data()[-1] == '\n';
      if (is_outer && trim(line.text.substr(0, line.text.find(':'))) == key) {
        place += fmt::format(": line {}", line.number);
      }
    }
    with_context(fmt::format("{}: {}", place, key), [&] { body(keys_[key]); });
  }

 private:
  fs::path path_;
  std::string text_;
  Json keys_;
};

/// One scalar, or a list of them.
std::vector<std::string> scalars_of(const Json& value) {
  std::vector<std::string> scalars;
  for (const Json& item : value) {
    if (value.is_object() || !item.is_string()) fail("expected a value, or a list of values");
    scalars.push_back(item);
  }
  if (scalars.empty()) fail("the list is empty");
  return scalars;
}

std::size_t count_in(const std::string& text) {
  if (!is_whole_number(text)) fail("\"{}\" is not a whole number", printable(text));
  const auto count = parse_number<double>(text);
  if (count < 1 || count > kLargestCount) fail("{} is not from 1 to {}", count, kLargestCount);
  return static_cast<std::size_t>(count);
}

std::vector<Category> categories_of(const DataFile& file) {
  std::vector<std::string> names;
  file.read("names", [&](const Json& value) { names = labels_in(value).names; });
  file.read("nc", [&](const Json& value) {
    const std::size_t count = count_in(scalars_of(value)[0]);
    if (names.empty()) names.resize(count);
    if (count != names.size()) fail("it is {}, but there are {} names", count, names.size());
  });
  std::vector<Category> categories;
  categories.reserve(names.size());
  for (std::int64_t id = 0; id < std::ssize(names); ++id) {
    categories.push_back({id, names[id].empty() ? std::to_string(id) : names[id]});
  }
  return categories;
}

/// The one of `roots` that holds `entry`. Roboflow writes "../valid/images" for "valid/images".
std::optional<fs::path> find_under(const std::vector<fs::path>& roots, const std::string& entry) {
  std::optional<fs::path> found;
  for (const fs::path& root : roots) {
    std::error_code ignored;
    fs::path path = root / entry;
    if (!fs::exists(path, ignored) && entry.starts_with("../")) path = root / entry.substr(3);
    if (!fs::exists(path, ignored)) continue;
    if (found && !fs::equivalent(*found, path, ignored)) {
      fail("it may be {} or {}; make `path` absolute", printable(found->string()),
           printable(path.string()));
    }
    found = path;
  }
  return found;
}

/// Ultralytics takes a relative `path` from the working folder or its datasets folder, and other
/// tools from the file's.
fs::path locate_split(const fs::path& file, std::string root, std::string entry) {
  std::ranges::replace(root, '\\', '/');
  std::ranges::replace(entry, '\\', '/');
  const fs::path home = file.parent_path();
  std::vector<fs::path> roots{home / root};
  if (!root.empty()) roots.emplace_back(root);
  if (const auto found = find_under(roots, entry)) return *found;

  const std::vector<fs::path> others =
      root.empty() ? std::vector<fs::path>{""} : std::vector{home, fs::path("datasets") / root};
  const fs::path stated = home / root / entry;
  const std::optional<fs::path> found = find_under(others, entry);
  if (!found) fail("{} does not exist", printable(stated.string()));
  log(LogLevel::warning, "{}: {} does not exist, so the images are those of {}", file.string(),
      printable(stated.string()), printable(found->string()));
  return *found;
}

/// As foveal and Ultralytics write it in results: the stem, without a number's leading zeros.
std::string image_id_of(const fs::path& image) {
  std::string stem = image.stem();
  if (stem.find_first_not_of("0123456789") != std::string::npos) return stem;
  return stem.erase(0, std::min(stem.find_first_not_of('0'), stem.size() - 1));
}

std::vector<DatasetImage> images_of(const DataFile& file, const fs::path& path, std::string split) {
  if (split.empty()) split = !file.has("val") && file.has("validation") ? "validation" : "val";
  if (!file.has(split)) {
    fail("{}: it names no images for \"{}\"; choose another split (--split)", path.string(),
         printable(split));
  }
  std::string root;
  file.read("path", [&](const Json& value) { root = scalars_of(value)[0]; });
  std::vector<fs::path> places;
  file.read(split, [&](const Json& value) {
    for (const std::string& entry : scalars_of(value)) {
      places.push_back(locate_split(path, root, entry));
    }
  });

  std::vector<DatasetImage> images;
  for (const fs::path& place : places) {
    std::vector<DatasetImage> own = list_images(place);
    if (own.empty()) fail("{}: there is no image in {}", path.string(), printable(place.string()));
    if (fs::is_directory(place)) warn_of_labels_without_images(place, own);
    std::ranges::move(own, std::back_inserter(images));
  }
  std::ranges::stable_sort(images, {}, &DatasetImage::path);
  images.erase(std::ranges::unique(images, {}, &DatasetImage::path).begin(), images.end());
  for (DatasetImage& image : images) image.id = image_id_of(image.path);
  return images;
}

}  // namespace

Dataset read_ultralytics_dataset(const fs::path& file, const EvalOptions& options) {
  const DataFile data(file);
  Dataset dataset{.format = Dataset::Format::ultralytics, .name = file};
  dataset.categories = categories_of(data);
  if (dataset.categories.empty()) fail("{}: it has neither names nor nc", dataset.name);

  std::size_t keypoint_numbers = 0;
  data.read("kpt_shape", [&](const Json& value) {
    const std::vector<std::string> shape = scalars_of(value);
    keypoint_numbers = shape.size() == 2 ? count_in(shape[1]) : 0;
    if (keypoint_numbers != 2 && keypoint_numbers != 3) fail("expected [K, 2] or [K, 3]");
    dataset.keypoint_count = count_in(shape[0]);
  });
  data.read("kpt_oks_sigmas", [&](const Json& value) {
    for (const std::string& sigma : scalars_of(value)) {
      dataset.sigmas.push_back(parse_number<double>(sigma));
    }
    if (dataset.sigmas.size() != dataset.keypoint_count || std::ranges::min(dataset.sigmas) <= 0) {
      fail("expected a positive number for each of {} keypoints", dataset.keypoint_count);
    }
  });
  dataset.keypoint_area_share = kFilledShare;

  dataset.images = images_of(data, file, options.split);
  check_image_files(dataset, options);
  read_ultralytics_labels(dataset, keypoint_numbers);
  return dataset;
}

}  // namespace foveal::eval
