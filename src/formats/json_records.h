#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

/// JSON files that hold long lists of objects, as COCO's do. They are read an object at a time,
/// which takes a fraction of a whole document's memory, and lets an error name its line.
namespace foveal {

struct JsonField {
  /// A boolean is the number 0 or 1. `numbers` is a list of them, or of lists of them.
  enum class Type : std::uint8_t { null, number, text, numbers, object, other };

  /// A member of an inner object has a key such as "segmentation.counts".
  std::string key;
  Type type = Type::null;
  double number = 0;
  /// Also a whole number's digits.
  std::string text;
  std::vector<double> numbers;
  /// Where each inner list ends in `numbers`.
  std::vector<std::size_t> ends;
};

/// One object of a list. Its readers throw InvalidInput for a field of another type, and for a
/// missing one unless they return an optional.
struct JsonRecord {
  std::span<const JsonField> fields;
  /// The file's text up to the object's first character.
  std::string_view before;
  std::string_view list;
  std::size_t index = 0;

  /// Null if it is missing, null or an empty list.
  const JsonField* find(std::string_view key) const;
  double number(std::string_view key) const;
  std::optional<double> number_if_given(std::string_view key) const;
  /// A string, or a whole number's digits.
  const std::string& text(std::string_view key) const;
  std::int64_t whole_number(std::string_view key) const;
  /// A `count` of 0 takes any number of them.
  std::span<const double> numbers(std::string_view key, std::size_t count = 0) const;

  /// "line 3, column 1 (images[2])". It counts the lines, so it is only for messages.
  std::string place() const;
};

/// By the key of a list in the top object, or "" for a file that is one list.
using JsonVisitors = std::map<std::string, std::function<void(const JsonRecord&)>>;

/// Calls each list's visitor for its objects, and returns the lists that were there. Errors, the
/// visitors' among them, name their place.
std::set<std::string> read_json_lists(std::string_view text, const JsonVisitors& visitors);

}  // namespace foveal
