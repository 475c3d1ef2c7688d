#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/box_table.h"
#include "formats/json.h"
#include "foveal/image.h"
#include "foveal/stream.h"
#include "foveal/tensor.h"

namespace foveal {

/// The boxes for some images: the output of `foveal detect`, a table, a JSON list, or .npy.
/// box_file.cpp reads them, and box_matching.cpp ties them to the inputs.
class BoxFile {
 public:
  /// Errors name the file.
  static BoxFile read(const std::filesystem::path& path);
  /// Sources may be relative to the folder of `path`.
  static BoxFile parse(std::string_view bytes, const std::filesystem::path& path = {});

  /// Call it before boxes_for(), with a run's inputs. Throws InvalidInput, naming the column, if
  /// the file does not say which of them each box is for.
  void tie_to(const std::vector<std::string>& inputs);
  /// Thread-safe. Throws InvalidInput if the file holds detections, but none that fit this frame.
  /// What tie_to() could not see without reading the inputs is an Error, which ends the run.
  std::vector<Box> boxes_for(const Frame& frame) const;

  /// The images that the file names, in its order, as paths from the working folder.
  std::vector<std::string> sources() const;
  std::size_t box_count() const { return box_count_; }
  /// A hash of the file's content.
  const std::string& digest() const { return digest_; }

 private:
  struct Entry {
    std::vector<Box> boxes;
    /// From `foveal detect`: the size that it saw, or why it failed.
    std::pair<int, int> size;
    std::string error;
  };
  struct Record {
    std::string source;
    std::optional<std::int64_t> frame;
    Entry entry;
  };
  struct Source {
    /// As written, and as a path from the working folder. Empty if the file names no images.
    std::string name;
    std::string path;
    std::map<std::optional<std::int64_t>, Entry> frames;
    /// It is the very path of an input, and so stands for no other.
    bool is_input = false;
  };
  /// Which input has taken a name that could stand for several.
  struct Claims {
    std::mutex mutex;
    std::map<std::string, std::string> owners;
  };

  std::vector<Record> read_records(std::string_view bytes);
  static Record record_of(const Json& line);
  void index(std::vector<Record> records, const std::filesystem::path& folder);

  bool names_sources() const { return !sources_[0].name.empty(); }
  void check_numbered_images(const std::set<std::string>& files) const;
  std::vector<const Entry*> entries_of(const Frame& frame) const;
  const Entry* photo_entry(const std::string& input) const;
  const Source* source_of(const std::string& input) const;
  std::string claim(const std::string& what, const std::string& input) const;

  [[noreturn]] void refuse_without_source() const;
  std::string source_column() const;
  std::string unused_columns() const;

  std::string origin_;
  std::string digest_;
  BoxColumns columns_;
  bool lists_every_image_ = false;
  /// The number that the file gives a video's first frame.
  std::int64_t first_frame_ = 0;
  std::size_t box_count_ = 0;
  /// The rows whose source is "*".
  std::vector<Box> everywhere_;
  /// Kept until tie_to() sees whether a doubtful source column names an input.
  std::vector<Record> doubtful_records_;

  std::vector<Source> sources_;
  /// Indices into `sources_`, by absolute path and by the name as written.
  std::map<std::string, std::size_t> by_path_;
  std::map<std::string, std::size_t> by_name_;
  bool several_inputs_ = false;
  std::unique_ptr<Claims> claims_ = std::make_unique<Claims>();
};

}  // namespace foveal
