// A classifier's dataset: a folder of images for each class.
#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "pipeline/inputs.h"
#include "tools/eval/image_files.h"

namespace foveal::eval {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 5> kSplits{"val", "valid", "validation", "test", "train"};

/// Sorted as text, which is the order that torchvision, timm and Ultralytics train in.
std::vector<std::string> folders_in(const fs::path& root) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(root, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    std::error_code ignored;
    if (name.starts_with('.') || name == "__MACOSX") continue;
    if (entry->is_directory(ignored)) {
      names.push_back(std::move(name));
    } else if (pipeline::is_named_as_picture(name)) {
      fail(
          "{}: the image {} is in no class's folder. A classifier needs a folder for each class, "
          "and a detector its truth (--truth) or a data.yaml",
          root.string(), printable(name));
    }
  }
  if (error) fail<IoError>("{}: cannot list the folder: {}", root.string(), error.message());
  std::ranges::sort(names);
  return names;
}

/// Ultralytics keeps the classes' folders under train, val and test.
fs::path split_folder(const fs::path& root, const std::string& split) {
  if (!split.empty()) return root / split;
  const std::vector<std::string> names = folders_in(root);
  const auto is_split = [](const std::string& name) { return std::ranges::count(kSplits, name); };
  if (names.empty() || !std::ranges::all_of(names, is_split)) return root;
  const auto validation =
      std::ranges::find_if(names, [](const std::string& name) { return name.starts_with("val"); });
  if (validation == names.end()) {
    fail("{}: it has no folder val; choose the split (--split) {}", root.string(),
         fmt::join(names, " or "));
  }
  return root / *validation;
}

}  // namespace

Dataset read_class_folders(const fs::path& root, const EvalOptions& options) {
  const fs::path folder = split_folder(root, options.split);
  Dataset dataset{.format = Dataset::Format::class_folders, .name = folder};
  dataset.kinds = {Kind::classification};
  for (const std::string& name : folders_in(folder)) {
    const std::int64_t category = std::ssize(dataset.categories);
    dataset.categories.push_back({category, name});
    for (DatasetImage& image : list_images(folder / name)) {
      dataset.truths.push_back({.image = dataset.images.size(), .category = category});
      dataset.images.push_back(std::move(image));
    }
  }
  if (dataset.images.empty()) fail("{}: it has no folder with an image", dataset.name);
  check_image_files(dataset, options);
  return dataset;
}

}  // namespace foveal::eval
