#pragma once

#include <cstdint>
#include <map>

#include "formats/rle.h"
#include "foveal/tensor.h"

namespace foveal::pipeline {

/// The pixels of one class in a map.
struct ClassRegion {
  std::int64_t pixels = 0;
  Runs runs;
};

/// By class, from a column of kind class_map. Pixels that have no class are in none.
std::map<int, ClassRegion> class_regions(const Tensor& map);

}  // namespace foveal::pipeline
