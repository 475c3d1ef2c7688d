#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "formats/json_records.h"
#include "formats/rle.h"
#include "tools/eval/dataset.h"

/// The fields that COCO's annotations and results share.
namespace foveal::eval {

template <std::size_t N>
std::array<double, N> read_array(const JsonRecord& record, std::string_view key) {
  std::array<double, N> values{};
  std::ranges::copy(record.numbers(key, N), values.begin());
  return values;
}

/// From polygons, or plain or compressed RLE. Nothing if there is no "segmentation".
std::optional<Runs> read_segmentation(const JsonRecord& record, const DatasetImage& image);

/// x, y and visibility of each. Empty if there are no "keypoints".
std::vector<double> read_keypoints(const JsonRecord& record);

}  // namespace foveal::eval
