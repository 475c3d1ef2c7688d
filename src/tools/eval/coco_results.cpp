// COCO's JSON file of results.
#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "tools/eval/coco_fields.h"
#include "tools/eval/polygons.h"

namespace foveal::eval {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::pair<Kind, std::string_view>, 4> kResultKeys{
    {{Kind::rotated, "rbox"},
     {Kind::boxes, "bbox"},
     {Kind::masks, "segmentation"},
     {Kind::keypoints, "keypoints"}}};

/// Finds a result's image. Its "file_name" comes first: foveal and Ultralytics make "image_id" from
/// the file's stem, which may be the id of another image.
class ImageIndex {
 public:
  explicit ImageIndex(const std::vector<DatasetImage>& images) : images_(images) {
    for (std::size_t i = 0; i < images.size(); ++i) {
      by_id_.emplace(images[i].id, i);
      const fs::path path = slashed(images[i].path);
      by_name_.emplace(path.filename(), i);
    }
  }

  std::size_t find(const JsonRecord& record) {
    if (const JsonField* name = record.find("file_name"); name != nullptr && !name->text.empty()) {
      if (name->text != last_name_) last_found_ = find_by_name(last_name_ = name->text);
      if (last_found_) return *last_found_;
    }
    const std::string& id = record.text("image_id");
    const auto [first, end] = by_id_.equal_range(id);
    if (first == end) fail("the dataset has no image with the id {}", printable(id));
    if (std::next(first) != end) {
      fail("several images have the stem {}; give each result its path as \"file_name\"",
           printable(id));
    }
    return first->second;
  }

 private:
  static std::string slashed(std::string path) {
    std::ranges::replace(path, '\\', '/');
    return path;
  }

  /// The one image whose path ends in the most of the same parts.
  std::optional<std::size_t> find_by_name(const std::string& name) const {
    const std::string path = '/' + slashed(name);
    std::optional<std::size_t> best;
    std::ptrdiff_t most = 0;
    for (auto [at, end] = by_name_.equal_range(fs::path(path).filename()); at != end; ++at) {
      const std::string other = '/' + slashed(images_[at->second].path);
      const auto differs = std::mismatch(path.rbegin(), path.rend(), other.rbegin(), other.rend());
      const std::ptrdiff_t parts = std::count(path.rbegin(), differs.first, '/');
      if (parts >= most) best = parts > most ? std::optional(at->second) : std::nullopt;
      most = std::max(most, parts);
    }
    return best;
  }

  const std::vector<DatasetImage>& images_;
  std::unordered_multimap<std::string, std::size_t> by_id_;
  std::unordered_multimap<std::string, std::size_t> by_name_;
  std::string last_name_;
  std::optional<std::size_t> last_found_;
};

/// Its area is its box's even where masks or keypoints are scored, as in pycocotools.
void read_shapes(const JsonRecord& record, const std::set<Kind>& kinds, const DatasetImage& image,
                 Object& found) {
  if (kinds.contains(Kind::keypoints)) {
    found.keypoints = read_keypoints(record);
    const Rectangle bounds = bounds_of(found.keypoints, 3);
    found.area = bounds[2] * bounds[3];
  }
  if (kinds.contains(Kind::masks)) {
    const Runs mask = *read_segmentation(record, image);
    found.mask = compress_runs(mask);
    found.area = mask_area(mask);
  }
  if (kinds.contains(Kind::rotated)) {
    found.rotated = read_array<5>(record, "rbox");
    found.area = found.rotated[2] * found.rotated[3];
  }
  if (kinds.contains(Kind::boxes)) {
    found.box = read_array<4>(record, "bbox");
    found.area = found.box[2] * found.box[3];
  }
}

}  // namespace

Findings read_coco_results(const fs::path& file, const Dataset& dataset) {
  Findings findings;
  ImageIndex images(dataset.images);
  const auto add = [&](const JsonRecord& record) {
    for (const auto& [kind, key] : kResultKeys) {
      const bool has_it = record.find(key) != nullptr;
      if (findings.objects.empty() && has_it) findings.kinds.insert(kind);
      if (!has_it && findings.kinds.contains(kind)) {
        fail("\"{}\" is missing or empty, but the first result has it", key);
      }
    }
    if (findings.kinds.empty()) fail("expected a bbox, a segmentation, keypoints or an rbox");
    Object found{.image = images.find(record),
                 .category = record.whole_number("category_id"),
                 .score = record.number("score")};
    if (!dataset.images[found.image].is_skipped) {
      read_shapes(record, findings.kinds, dataset.images[found.image], found);
    }
    findings.objects.push_back(std::move(found));
  };
  const std::string text = read_text(file);
  with_context(file.string(), [&] {
    if (read_json_lists(text, {{"", add}, {"annotations", add}}).empty()) {
      fail("not COCO results, which are a list; `foveal detect --format coco` writes them");
    }
  });
  if (findings.objects.empty()) findings.kinds = {Kind::boxes};
  return findings;
}

}  // namespace foveal::eval
