#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

#include "tools/eval/dataset.h"

namespace foveal::eval {

/// Adds the truths in the label file of each image, whose size must be known. An image without one
/// is a background. `keypoint_numbers` is how many a keypoint has: 2, or 3 with its visibility.
void read_ultralytics_labels(Dataset& dataset, std::size_t keypoint_numbers);

/// Warns if a folder of images has label files whose image is not there.
void warn_of_labels_without_images(const std::filesystem::path& folder,
                                   const std::vector<DatasetImage>& images);

}  // namespace foveal::eval
