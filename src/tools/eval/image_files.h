#pragma once

#include <string>
#include <vector>

#include "tools/eval/dataset.h"

namespace foveal::eval {

/// The pictures in a folder and those below it, or whatever a .txt file lists, present or not.
std::vector<DatasetImage> list_images(const std::filesystem::path& folder_or_list);

/// Reads each image's header, so that a fault shows before the model runs. Fills in the sizes that
/// the truth leaves out, and settles how it treats EXIF. Throws for an image that is missing,
/// unreadable or of another size than the truth states.
void check_image_files(Dataset& dataset, const EvalOptions& options);

}  // namespace foveal::eval
