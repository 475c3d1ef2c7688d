#include "pipeline/sinks/class_regions.h"

#include <span>

namespace foveal::pipeline {
namespace {

template <class Id>
std::map<int, ClassRegion> regions_of(std::span<const Id> ids, std::int64_t height,
                                      std::int64_t width) {
  std::map<int, ClassRegion> regions;
  // Where each class's last run ended, counting down the columns.
  std::map<int, std::uint32_t> ends;
  std::uint32_t start = 0;
  std::uint32_t place = 0;
  Id current = ids[0];
  const auto end_run = [&] {
    if (current == static_cast<Id>(-1)) return;
    ClassRegion& region = regions[current];
    region.pixels += place - start;
    region.runs.insert(region.runs.end(), {start - ends[current], place - start});
    ends[current] = place;
  };
  for (std::int64_t x = 0; x < width; ++x) {
    for (std::int64_t y = 0; y < height; ++y, ++place) {
      if (ids[y * width + x] == current) continue;
      end_run();
      current = ids[y * width + x];
      start = place;
    }
  }
  end_run();
  for (auto& [id, region] : regions) {
    if (ends[id] < place) region.runs.push_back(place - ends[id]);
  }
  return regions;
}

}  // namespace

std::map<int, ClassRegion> class_regions(const Tensor& map) {
  const Shape& shape = map.shape();
  if (map.size() == 0) return {};
  return map.dtype() == DType::u8
             ? regions_of(map.values<const std::uint8_t>(), shape[1], shape[2])
             : regions_of(map.values<const std::int32_t>(), shape[1], shape[2]);
}

}  // namespace foveal::pipeline
