#pragma once

#include <string>

#include "foveal/result.h"

namespace foveal::pipeline {

/// Appends `,"detections":[{...},...]`: an object for each row, with a member for each column.
/// A map, which is one row, gives `,"map":{...}`.
void append_rows(std::string& json, const Result& result);

}  // namespace foveal::pipeline
