#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tools/eval/dataset.h"

/// When a model's class and a dataset's category have the same name.
namespace foveal::eval {

/// Each class's index in Dataset::categories, or kNoCategory.
using CategoryTable = std::map<std::int64_t, std::int64_t>;

/// The same for names that differ only in case, spaces, hyphens and underscores, and for COCO's
/// classes under their PASCAL VOC names.
std::string name_key(std::string_view name);

/// The WordNet id that `name` starts with, such as "n01440764". Otherwise empty.
std::string_view synset_in(std::string_view name);

/// False for what only stands in for a name: "3", "class_3", "LABEL_3", a synset or "background".
bool is_real_name(std::string_view name);

/// Throws InvalidInput if a name could be either of two.
CategoryTable match_names(const std::vector<std::string>& labels, const Dataset& dataset);

/// `"cat", "dog" and 3 more`.
std::string some_names(const std::vector<std::string>& names);

}  // namespace foveal::eval
