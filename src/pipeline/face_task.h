#pragma once

#include "foveal/faces.h"
#include "pipeline/task.h"

namespace foveal::pipeline {

/// Results are std::vector<Face>.
Task face_task(const FacePipeline& faces);

}  // namespace foveal::pipeline
