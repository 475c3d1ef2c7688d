#include "tasks/feeding/json_fields.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <string_view>

#include "core/error.h"
#include "core/text.h"
#include "foveal/unstable/syntax.h"
#include "tasks/preprocessing.h"

namespace foveal {
namespace {

[[noreturn]] void refuse_field(const Json& object, const std::string& key,
                               std::string_view expected) {
  fail("{} is {}; expected {}", key, printable(json_text(field_of(object, key)).substr(0, 80)),
       expected);
}

}  // namespace

const Json& field_of(const Json& object, const std::string& key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found != object.end() ? *found : kNull;
}

std::string text_of(const Json& object, const std::string& key) {
  const Json& value = field_of(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

std::optional<double> as_number(const Json& value) {
  // parse_literal() may give a number as a string.
  try {
    return parse_number<double>(scalar_text(value).value_or(""));
  } catch (const InvalidInput&) {
    return std::nullopt;
  }
}

bool flag_of(const Json& object, const std::string& key) {
  const Json& value = field_of(object, key);
  if (!value.is_null() && !value.is_boolean()) refuse_field(object, key, "true or false");
  return value == true;
}

std::vector<double> numbers_of(const Json& object, const std::string& key,
                               std::vector<double> otherwise) {
  const Json& value = field_of(object, key);
  if (value.is_null()) return otherwise;
  std::vector<double> numbers;
  for (const Json& item : value) {
    if (const std::optional<double> number = as_number(item)) numbers.push_back(*number);
  }
  if (value.is_object() || numbers.empty() || numbers.size() != value.size()) {
    refuse_field(object, key, "a number or a list of them");
  }
  return numbers;
}

double positive_of(const Json& object, const std::string& key, double otherwise) {
  const Json& value = field_of(object, key);
  const double number = value.is_null() ? otherwise : as_number(value).value_or(0);
  if (number <= 0) refuse_field(object, key, "a number above 0");
  return number;
}

int side_of(const Json& object, const std::string& key) {
  return field_of(object, key).is_null() ? 0 : as_side(positive_of(object, key, 0), key);
}

int as_side(double number, const std::string& key) {
  if (number < 1 || number > kLongestInputSide || number != std::floor(number)) {
    fail("{} holds {}; expected a whole number from 1 to {}", key, number, kLongestInputSide);
  }
  return static_cast<int>(number);
}

}  // namespace foveal
