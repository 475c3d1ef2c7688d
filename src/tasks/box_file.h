#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "foveal/image.h"
#include "foveal/stream.h"
#include "foveal/tensor.h"
#include "tasks/literal.h"

namespace foveal {

/// `boxes` as [n, 4, 6 or 8], from that, one box, or nothing. Throws for any other shape.
Tensor box_rows(const Tensor& boxes);
/// The first four columns of box_rows(), from any device and type.
std::vector<Box> boxes_in(const Tensor& rows);

struct BoxRow {
  /// Empty stands for every image.
  std::string source;
  std::optional<std::int64_t> frame;
  Box box;
};

/// A table of boxes as people save one: any common separator, with or without a header. Throws
/// InvalidInput, naming the line, for a table that could be read in two ways.
std::vector<BoxRow> parse_box_table(std::string_view text);

/// The boxes for some images: the output of `foveal detect`, a table, a JSON list, or .npy.
class BoxFile {
 public:
  /// Errors name the file.
  static BoxFile read(const std::filesystem::path& path);
  static BoxFile parse(std::string_view bytes);

  /// Throws InvalidInput if the file holds detections, but none that fit this frame.
  std::vector<Box> boxes_for(const Frame& frame) const;
  /// The images that the file names, in its order.
  const std::vector<std::string>& sources() const { return sources_; }
  std::size_t box_count() const;

 private:
  struct Entry {
    std::vector<Box> boxes;
    /// From `foveal detect`: the size that it saw, or why it failed.
    std::pair<int, int> size;
    std::string error;
  };

  Entry& entry(const std::string& source, std::optional<std::int64_t> frame);
  const Entry* find(const Frame& frame) const;
  void add_detections(const Literal& record);

  /// By source, then frame.
  std::map<std::string, std::map<std::optional<std::int64_t>, Entry>> entries_;
  std::vector<std::string> sources_;
  bool lists_every_image_ = false;
};

}  // namespace foveal
