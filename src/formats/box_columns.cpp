// What the columns of a box table mean.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <initializer_list>

#include "core/error.h"
#include "core/text.h"
#include "formats/box_table.h"
#include "formats/csv.h"

namespace foveal {
namespace {

using Cells = std::vector<std::string>;
using Spellings = std::initializer_list<std::string_view>;

/// The most specific first.
constexpr auto kSourceTitles = std::to_array<std::string_view>(
    {"imagepath", "imgpath",  "videopath", "filepath",  "imagefile", "imgfile",
     "videofile", "filename", "fname",     "imagename", "imgname",   "videoname",
     "file",      "path",     "image",     "img",       "photo",     "picture",
     "video",     "imageid",  "imgid",     "videoid",   "source",    "name"});

bool names_media(const std::string& cell) {
  constexpr auto kEndings = std::to_array<std::string_view>(
      {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".avif", ".heic", ".mp4",
       ".avi", ".mov", ".mkv", ".webm"});
  const std::string name = ascii_lower(cell);
  return std::ranges::any_of(kEndings, [&](std::string_view end) { return name.ends_with(end); });
}

std::string_view last_part(std::string_view path) {
  return path.substr(path.find_last_of("/\\") + 1);
}

/// frame, id, left, top, width, height, and then a score (det.txt), or that and a class and a
/// visibility (gt.txt), or that and three world coordinates (MOT15, and trackers' results).
bool is_mot_row(const Cells& cells) {
  if (cells.size() != 7 && cells.size() != 9 && cells.size() != 10) return false;
  std::vector<double> values;
  for (const std::string& cell : cells) values.push_back(number_in(cell).value_or(NAN));
  const auto is_whole = [](double value) { return value == std::floor(value); };
  return std::ranges::none_of(values, [](double value) { return std::isnan(value); }) &&
         is_whole(values[0]) && is_whole(values[1]) && values[4] > 1 && values[5] > 1;
}

/// Whether a title such as "img_no" or "CameraID" has one of these lower-case words.
bool has_word(std::string_view title, Spellings words) {
  std::string spaced = " ";
  for (const unsigned char c : title) {
    if (std::isupper(c) != 0 && std::islower(spaced.back()) != 0) spaced += ' ';
    spaced += std::isalpha(c) != 0 ? static_cast<char>(c) : ' ';
  }
  spaced = ascii_lower(spaced) + ' ';
  return std::ranges::any_of(words, [&](std::string_view word) {
    return spaced.find(fmt::format(" {} ", word)) != std::string::npos;
  });
}

/// column_key() leaves out a title's note, as in "x (centre)", which may change its meaning.
void check_notes(const BoxColumns& columns) {
  for (const std::size_t column : columns.box) {
    const std::string& title = columns.titles[column];
    if (title.find('%') != std::string::npos ||
        has_word(title, {"centre", "center", "percent", "mm", "cm", "pt"})) {
      fail("{} is not a corner or a size in pixels", columns.describe(column));
    }
  }
}

}  // namespace

std::optional<BoxColumns> BoxColumns::named(const Cells& titles) {
  Cells keys(titles.size());
  std::ranges::transform(titles, keys.begin(), column_key);
  const auto find = [&](Spellings spellings) {
    std::optional<std::size_t> found;
    for (std::size_t index = 0; index < keys.size(); ++index) {
      if (std::ranges::find(spellings, keys[index]) == spellings.end()) continue;
      if (found) {
        fail(R"(the columns "{}" and "{}" both mean {})", printable(titles[*found]),
             printable(titles[index]), *spellings.begin());
      }
      found = index;
    }
    return found;
  };
  if (find({"x3"})) fail("the column x3 is of a polygon: expected upright boxes");
  const bool from_zero = find({"x0"}) && find({"y0"}) && !find({"x2"});
  auto left =
      from_zero ? find({"x0"}) : find({"x1", "xmin", "left", "bbleft", "bboxleft", "bboxx"});
  auto top = from_zero ? find({"y0"}) : find({"y1", "ymin", "top", "bbtop", "bboxtop", "bboxy"});
  // Beside those, x and y are something else, such as MOT's world coordinates.
  if (!left) left = find({"x"});
  if (!top) top = find({"y"});
  auto across = find({from_zero ? "x1" : "x2", "xmax", "right"});
  auto down = find({from_zero ? "y1" : "y2", "ymax", "bottom"});
  // Beside corners, or a box's own size, a width and a height are the image's.
  const bool sized = !across && !down;
  if (sized) {
    across = find({"bbwidth", "bboxwidth", "bboxw"});
    down = find({"bbheight", "bboxheight", "bboxh"});
    if (!across) across = find({"width", "w"});
    if (!down) down = find({"height", "h"});
  }
  if (!left || !top || !across || !down) return std::nullopt;

  BoxColumns columns{.box = {*left, *top, *across, *down},
                     .sized = sized,
                     .bare = titles.size() == 4,
                     .titles = titles};
  check_notes(columns);
  if (sized && keys[*left] == "x" && find({"detectionid"})) {
    fail(
        "beside detection_id, as Roboflow writes it, x and y are a box's centre: expected left, "
        "top");
  }
  columns.frame = find({"frameindex", "frameidx"});
  if (!columns.frame) {
    columns.frame = find({"frame", "frameid", "framenumber", "framenum", "frameno", "framenr"});
    if (const std::optional<std::size_t> at = columns.frame) {
      const bool in_mot_order = sized &&
                                columns.box == std::array{*at + 2, *at + 3, *at + 4, *at + 5} &&
                                keys[*at + 1].ends_with("id") &&
                                !has_word(titles[*at + 1], {"class", "category", "label"});
      columns.mot = in_mot_order || keys[*left] == "bbleft";
    }
  }
  return columns;
}

BoxColumns BoxColumns::of_row(const Cells& cells) {
  if (is_mot_row(cells)) {
    return {.box = {2, 3, 4, 5}, .sized = true, .frame = 0, .mot = true, .bare = false};
  }
  // An optional file name, the corners, and then an optional score and class.
  const std::size_t first = number_in(cells[0]) ? 0 : 1;
  const std::size_t count = cells.size() - first;
  const double score = count > 4 ? number_in(cells[first + 4]).value_or(0) : 0;
  const bool names_a_file =
      first == 0 || cells[0] == "*" || cells[0].find('.') != std::string::npos;
  if (count < 4 || count > 6 || score < 0 || score > 1 || !names_a_file) {
    fail(
        "cannot tell which of the {} columns are the box: expected x1, y1, x2, y2, a MOT file, or "
        "a header that names those or left, top, width, height",
        cells.size());
  }
  return {.box = {first, first + 1, first + 2, first + 3},
          .source = first == 1 ? std::optional<std::size_t>(0) : std::nullopt,
          .bare = cells.size() == 4};
}

void BoxColumns::find_source(const Cells& first_row) {
  const auto holds_file = [&](std::size_t column) {
    return column < first_row.size() && names_media(first_row[column]);
  };
  std::vector<std::size_t> titled;
  for (const std::string_view title : kSourceTitles) {
    for (std::size_t column = 0; column < titles.size(); ++column) {
      if (column_key(titles[column]) == title) titled.push_back(column);
    }
  }
  std::vector<std::size_t> files = titled;
  std::erase_if(files, [&](std::size_t column) { return !holds_file(column); });
  const bool only_name = titled.size() == 1 && column_key(titles[titled[0]]) == "name";
  if (files.empty() && (titled.empty() || only_name)) {
    for (std::size_t column = 0; column < titles.size(); ++column) {
      if (holds_file(column)) files.push_back(column);
    }
  }
  for (const std::size_t column : files) {
    if (source && last_part(first_row[column]) != last_part(first_row[*source])) {
      fail("{} and {} both name files; keep the one that names the boxes' image", describe(*source),
           describe(column));
    }
    if (!source || first_row[column].size() > first_row[*source].size()) source = column;
  }
  if (!source && !titled.empty()) {
    source = titled[0];
    doubtful_source = only_name;
  }
  if (frame == source) frame.reset();
}

std::vector<std::size_t> BoxColumns::unread_places() const {
  const bool has_source = source && !doubtful_source;
  std::vector<std::size_t> places;
  for (std::size_t column = 0; column < titles.size(); ++column) {
    const auto has = [&](Spellings words) { return has_word(titles[column], words); };
    const bool of_folders = has({"folder", "dir", "directory", "video", "camera", "cam"});
    const bool of_videos = has({"sequence", "seq", "vid"});
    const bool of_images = has({"image", "img", "photo", "picture", "pic", "file", "page", "slice",
                                "frame", "t", "ts", "time", "timestamp", "pts", "seconds", "ms"});
    // Beside a source or a frame, a time or a file may well be the annotation's or the crop's.
    if (!is_read(column) && (of_folders || (!has_source && (of_videos || (of_images && !frame))))) {
      places.push_back(column);
    }
  }
  return places;
}

std::optional<std::size_t> BoxColumns::angle() const {
  for (std::size_t column = 0; column < titles.size(); ++column) {
    const std::string key = column_key(titles[column]);
    if (key == "angle" || key == "rotation" || key == "theta") return column;
  }
  return std::nullopt;
}

bool BoxColumns::is_read(std::size_t column) const {
  return std::ranges::count(box, column) > 0 || column == source || column == frame;
}

std::string BoxColumns::describe(std::size_t column) const {
  return column < titles.size() ? fmt::format("the column \"{}\"", printable(titles[column]))
                                : fmt::format("column {}", column + 1);
}

Cells BoxColumns::unused() const {
  Cells names;
  for (std::size_t column = 0; column < titles.size(); ++column) {
    if (!is_read(column) && !titles[column].empty()) names.push_back(printable(titles[column]));
  }
  return names;
}

}  // namespace foveal
