#include "formats/json_records.h"

#include <algorithm>
#include <cmath>
#include <istream>
#include <nlohmann/json.hpp>
#include <streambuf>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "formats/json.h"
#include "foveal/unstable/syntax.h"

namespace foveal {
namespace {

using FieldType = JsonField::Type;

/// Of the last character of `before`.
std::string line_and_column(std::string_view before) {
  if (!before.empty()) before.remove_suffix(1);
  const std::size_t line_start = before.rfind('\n') + 1;
  return fmt::format("line {}, column {}", std::ranges::count(before, '\n') + 1,
                     before.size() - line_start + 1);
}

const JsonField& required_field(const JsonRecord& record, std::string_view key) {
  const JsonField* field = record.find(key);
  if (field == nullptr) fail("\"{}\" is missing or empty", key);
  return *field;
}

/// Shows how far the parser has read.
class TextBuffer final : public std::streambuf {
 public:
  explicit TextBuffer(std::string_view text) {
    char* start = const_cast<char*>(text.data());
    setg(start, start, start + text.size());
  }
  std::string_view taken() const { return {eback(), gptr()}; }
};

/// A handler of nlohmann's SAX events. A depth is the number of open lists and objects.
class RecordReader {
 public:
  RecordReader(const TextBuffer& buffer, const JsonVisitors& visitors)
      : buffer_(buffer), visitors_(visitors) {}

  std::set<std::string> lists;

  bool null() { return start_value(FieldType::null) != nullptr || spoil_list(); }
  bool boolean(bool value) { return number(value ? 1 : 0); }
  bool number_integer(std::int64_t value) { return number(value); }
  bool number_unsigned(std::uint64_t value) { return number(value); }
  bool number_float(double value, const std::string& /*spelling*/) { return number(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }

  bool string(std::string& value) {
    JsonField* field = start_value(FieldType::text);
    if (field == nullptr) return spoil_list();
    field->text = value;
    return true;
  }

  bool key(std::string& name) {
    if (visitor_ == nullptr) {
      if (depth_ == 1) list_ = name;
    } else if (depth_ == record_depth_) {
      outer_ = size_;
      add_field().key = name;
    } else if (depth_ == record_depth_ + 1 && fields_[outer_].type == FieldType::object) {
      JsonField& field = add_field();
      field.key.assign(fields_[outer_].key).append(".").append(name);
    }
    return true;
  }

  bool start_object(std::size_t /*size*/) {
    if (visitor_ != nullptr && depth_ + 1 == record_depth_) {
      record_.before = buffer_.taken();
      size_ = 0;
    } else if (start_value(FieldType::object) == nullptr) {
      spoil_list();
    }
    ++depth_;
    return true;
  }

  bool end_object() {
    if (depth_-- != record_depth_ || visitor_ == nullptr) return true;
    record_.fields = std::span(fields_).first(size_);
    try {
      (*visitor_)(record_);
    } catch (const Error&) {
      rethrow_with_context(record_.place());
    }
    ++record_.index;
    return true;
  }

  bool start_array(std::size_t /*size*/) {
    if (visitor_ != nullptr) {
      start_value(FieldType::numbers);
    } else if (const auto found = visitors_.find(list_); depth_ <= 1 && found != visitors_.end()) {
      visitor_ = &found->second;
      record_depth_ = depth_ + 2;
      record_ = {.list = found->first};
      lists.insert(list_);
    }
    ++depth_;
    return true;
  }

  bool end_array() {
    --depth_;
    if (visitor_ == nullptr) return true;
    if (depth_ + 2 == record_depth_) {
      visitor_ = nullptr;
    } else if (depth_ == field_depth_ + 1) {
      last().ends.push_back(last().numbers.size());
    }
    return true;
  }

  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const Json::exception& error) {
    // Its message starts with an id and perhaps a position, and may end with much of the input.
    std::string_view message = error.what();
    message.remove_prefix(message.find(' ') + 1);
    if (message.starts_with("parse error")) message.remove_prefix(message.find(": ") + 2);
    fail("{}: not valid JSON: {}", line_and_column(buffer_.taken()),
         printable(message.substr(0, 200)));
  }

 private:
  JsonField& last() { return fields_[size_ - 1]; }

  /// The fields of earlier records are used again, with their memory.
  JsonField& add_field() {
    if (size_++ == fields_.size()) fields_.emplace_back();
    field_depth_ = depth_;
    last().text.clear();
    last().numbers.clear();
    last().ends.clear();
    return last();
  }

  /// The field whose whole value starts here, or null for a value that is anywhere else.
  JsonField* start_value(FieldType type) {
    if (visitor_ == nullptr) return nullptr;
    if (depth_ < record_depth_) {
      fail("{}: expected an object in braces", line_and_column(buffer_.taken()));
    }
    if (depth_ != field_depth_) return nullptr;
    last().type = type;
    return &last();
  }

  /// For an item that is not a number.
  bool spoil_list() {
    if (visitor_ != nullptr && last().type == FieldType::numbers) last().type = FieldType::other;
    return true;
  }

  template <class T>
  bool number(T value) {
    if (JsonField* field = start_value(FieldType::number)) {
      field->number = static_cast<double>(value);
      if (field->number == std::floor(field->number)) field->text = fmt::to_string(value);
    } else if (visitor_ != nullptr) {
      last().numbers.push_back(static_cast<double>(value));
    }
    return true;
  }

  const TextBuffer& buffer_;
  const JsonVisitors& visitors_;
  /// Set inside a list that is wanted.
  const JsonVisitors::mapped_type* visitor_ = nullptr;
  std::string list_;
  JsonRecord record_;
  std::vector<JsonField> fields_;
  /// How many of `fields_` are this record's, and the last that is its own member.
  std::size_t size_ = 0;
  std::size_t outer_ = 0;
  std::size_t depth_ = 0;
  std::size_t record_depth_ = 0;
  std::size_t field_depth_ = 0;
};

}  // namespace

const JsonField* JsonRecord::find(std::string_view key) const {
  // Of a key that is repeated, the last counts, as in Python.
  const auto field = std::find_if(fields.rbegin(), fields.rend(),
                                  [&](const JsonField& other) { return other.key == key; });
  if (field == fields.rend()) return nullptr;
  const bool is_empty = field->type == FieldType::numbers && field->numbers.empty();
  return is_empty || field->type == FieldType::null ? nullptr : &*field;
}

double JsonRecord::number(std::string_view key) const {
  const JsonField& field = required_field(*this, key);
  if (field.type != FieldType::number) fail("\"{}\" is not a number", key);
  return field.number;
}

std::optional<double> JsonRecord::number_if_given(std::string_view key) const {
  return find(key) != nullptr ? std::optional(number(key)) : std::nullopt;
}

const std::string& JsonRecord::text(std::string_view key) const {
  const JsonField& field = required_field(*this, key);
  if (field.text.empty()) fail("\"{}\" is neither text nor a whole number", key);
  return field.text;
}

std::int64_t JsonRecord::whole_number(std::string_view key) const {
  const std::string& digits = required_field(*this, key).text;
  if (digits.empty()) fail("\"{}\" is not a whole number", key);
  return with_context(key, [&] { return parse_number<std::int64_t>(digits); });
}

std::span<const double> JsonRecord::numbers(std::string_view key, std::size_t count) const {
  const JsonField& field = required_field(*this, key);
  if (field.type != FieldType::numbers) fail("\"{}\" is not a list of numbers", key);
  if (count > 0 && field.numbers.size() != count) {
    fail("\"{}\" has {} numbers; expected {}", key, field.numbers.size(), count);
  }
  return field.numbers;
}

std::string JsonRecord::place() const {
  return fmt::format("{} ({}[{}])", line_and_column(before), list, index);
}

std::set<std::string> read_json_lists(std::string_view text, const JsonVisitors& visitors) {
  TextBuffer buffer(text);
  std::istream stream(&buffer);
  RecordReader reader(buffer, visitors);
  Json::sax_parse(stream, &reader);
  return std::move(reader.lists);
}

}  // namespace foveal
