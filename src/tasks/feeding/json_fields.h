#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/json.h"

/// The fields of a configuration. One that is null counts as left out.
namespace foveal {

/// Null if `object` is not one, or lacks the key.
const Json& field_of(const Json& object, const std::string& key);
/// Empty unless it is a string.
std::string text_of(const Json& object, const std::string& key);
/// Nothing unless it is a number.
std::optional<double> as_number(const Json& value);

// These throw InvalidInput, naming the key, for a value of another type.

bool flag_of(const Json& object, const std::string& key);
/// A lone number counts as a list of one.
std::vector<double> numbers_of(const Json& object, const std::string& key,
                               std::vector<double> otherwise = {});
/// Above 0.
double positive_of(const Json& object, const std::string& key, double otherwise);
/// A count of pixels, or 0 if it is left out.
int side_of(const Json& object, const std::string& key);
int as_side(double number, const std::string& key);

}  // namespace foveal
