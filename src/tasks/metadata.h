#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/labels.h"

/// What Ultralytics writes in a model's metadata, as Python literals. Errors name the key.
namespace foveal {

using Metadata = std::map<std::string, std::string>;

/// Its `names`. Empty if there are none.
Labels metadata_labels(const Metadata& metadata);

/// A number or a list of them. Empty if there is no such key.
std::vector<double> metadata_numbers(const Metadata& metadata, const std::string& key);

/// Whether the model gives final boxes, by an end-to-end head or an export with nms=True.
bool declares_end_to_end(const Metadata& metadata);

}  // namespace foveal
