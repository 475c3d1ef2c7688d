#include "tools/eval/image_files.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/log.h"
#include "core/parallel.h"
#include "core/text.h"
#include "media/codecs.h"
#include "pipeline/inputs.h"

namespace foveal::eval {
namespace {

namespace fs = std::filesystem;

/// Ultralytics takes these too. Passing over them would change the score.
constexpr std::array<std::string_view, 2> kRarePictures{"mpo", "dng"};

bool is_absent(const std::string& path) {
  std::error_code error;
  return !fs::exists(path, error) && !error;
}

/// Finds the line of a list that names its first missing image.
void find_missing_line(const fs::path& list, std::vector<DatasetImage>& images) {
  const auto missing = std::ranges::find_if(images, is_absent, &DatasetImage::path);
  if (missing == images.end()) return;
  const std::string text = read_text(list, NonUtf8::keep);
  std::size_t longest = 0;
  for (Line line : lines_of(text)) {
    if (line.text.size() > 2 && line.text.starts_with('"')) {
      line.text = line.text.substr(1, line.text.size() - 2);
    }
    if (line.text.size() <= longest || !missing->path.ends_with(line.text)) continue;
    longest = line.text.size();
    missing->listed_at = fmt::format("{}: line {}", list.string(), line.number);
  }
}

void handle_missing(Dataset& dataset, bool skip) {
  const DatasetImage* first = nullptr;
  std::size_t count = 0;
  for (DatasetImage& image : dataset.images) {
    image.is_skipped = is_absent(image.path);
    if (!image.is_skipped) continue;
    ++count;
    if (first == nullptr || (first->listed_at.empty() && !image.listed_at.empty())) first = &image;
  }
  if (first == nullptr) return;
  const bool all = count == dataset.images.size();
  const std::string what = fmt::format("{}: the image {} is missing ({} of {} are)",
                                       first->listed_at.empty() ? dataset.name : first->listed_at,
                                       printable(first->path), count, dataset.images.size());
  if (all || !skip)
    fail("{}{}", what, all ? "" : "; skip_missing (--skip-missing) scores the others");
  log(LogLevel::warning, "{}; only the others are scored", what);
}

using PictureSize = std::pair<std::int64_t, std::int64_t>;

PictureSize picture_size(const media::Header& header, bool upright) {
  const bool is_transposed = upright && header.orientation >= 5;
  return is_transposed ? PictureSize(header.height, header.width)
                       : PictureSize(header.width, header.height);
}

/// Whether the truth is of the upright picture, if its size shows that.
std::optional<bool> upright_by_size(const DatasetImage& image, const media::Header& header) {
  const PictureSize stated(image.width, image.height);
  const bool fits_upright = stated == picture_size(header, true);
  if (fits_upright == (stated == picture_size(header, false))) return std::nullopt;
  return fits_upright;
}

void settle_sizes(Dataset& dataset, const std::vector<media::Header>& headers,
                  std::optional<bool> given) {
  if (!given && dataset.format != Dataset::Format::coco) given = true;
  std::set<bool> shown;
  for (std::size_t i = 0; i < headers.size(); ++i) {
    if (const auto upright = upright_by_size(dataset.images[i], headers[i])) shown.insert(*upright);
  }

  std::size_t disregarded = 0;
  for (std::size_t i = 0; i < headers.size(); ++i) {
    DatasetImage& image = dataset.images[i];
    const media::Header& header = headers[i];
    if (image.is_skipped) continue;
    std::optional<bool> upright = given ? given : upright_by_size(image, header);
    // A picture that is square, mirrored or upside down goes as the others do.
    if (!upright && shown.size() == 1) upright = *shown.begin();
    const auto [width, height] = picture_size(header, upright.value_or(true));
    if (image.width > 0 && (image.width != width || image.height != height)) {
      fail("{}: the image is {}x{}, but {} says {}x{}", printable(image.path), width, height,
           dataset.name, image.width, image.height);
    }
    image.width = width;
    image.height = height;
    if (header.orientation == 1 || upright == true) continue;
    if (!upright) {
      fail(
          "{}: its EXIF orientation is {}, and nothing shows whether the truth was drawn on the "
          "upright picture or the stored one; set exif (--exif apply or --exif ignore)",
          printable(image.path), header.orientation);
    }
    image.disregarded_orientation = header.orientation;
    ++disregarded;
  }
  if (disregarded > 0 && !given) {
    log(LogLevel::warning,
        "{}: its sizes disregard the EXIF orientation of {} images, so the model sees those as "
        "they are stored, not upright",
        dataset.name, disregarded);
  }
}

}  // namespace

std::vector<DatasetImage> list_images(const fs::path& folder_or_list) {
  std::vector<DatasetImage> images;
  pipeline::list_inputs({folder_or_list.string()}, {}, [&](const pipeline::Input& input) {
    if (!input.error.empty()) {
      const bool is_itself = input.path == folder_or_list;
      fail("{}: {}{}", folder_or_list.string(), is_itself ? "" : printable(input.path) + ": ",
           input.error);
    }
    const bool is_picture = pipeline::is_named_as_picture(input.path) ||
                            media::has_extension(input.path, kRarePictures);
    if (!input.stray && (is_picture || !input.found)) images.push_back({.path = input.path});
  });
  std::error_code ignored;
  if (fs::is_regular_file(folder_or_list, ignored)) find_missing_line(folder_or_list, images);
  return images;
}

void check_image_files(Dataset& dataset, const EvalOptions& options) {
  handle_missing(dataset, options.skip_missing);
  std::vector<media::Header> headers(dataset.images.size());
  parallel_for(headers.size(), [&](std::size_t index) {
    const DatasetImage& image = dataset.images[index];
    if (image.is_skipped) return;
    const std::string bytes = read_file(image.path, limits::kImageFileBytes);
    headers[index] = with_context(printable(image.path), [&] { return media::read_header(bytes); });
  });
  settle_sizes(dataset, headers, options.exif);
}

}  // namespace foveal::eval
