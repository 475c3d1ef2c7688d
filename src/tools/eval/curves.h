#pragma once

#include <filesystem>

#include "foveal/evaluate.h"

namespace foveal::eval {

/// Throws unless the name ends in .svg, and is free or that of earlier curves.
void check_curves_file(const std::filesystem::path& path);

/// A chart of precision against recall for each of the evaluation's kinds.
void write_curves(const std::filesystem::path& path, const Evaluation& evaluation);

}  // namespace foveal::eval
