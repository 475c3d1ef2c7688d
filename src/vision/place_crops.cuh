// A thread places one crop. a.requests and a.table are dense [N,32], and a.valid is [N].
#pragma once

#include "vision/crop_math.h"

FOVEAL_DEVICE void place_crops(const Args& a) {
  using namespace foveal::vision;
  const index_t index = thread_index();
  if (index >= a.valid.size[0]) return;
  const CropRequest request = reinterpret_cast<const CropRequest*>(a.requests.data)[index];
  const CentreCrop centre_crop{
      static_cast<CropMode>(kMode), {a.resized_width, a.resized_height}, kRoundsDown != 0};
  const CropRule rule{static_cast<CropShape>(kShape), a.margin, static_cast<CropFit>(kFit),
                      centre_crop};
  const PlacedCrop crop = place_crop(request, rule, {a.width, a.height});
  reinterpret_cast<ImageRow*>(a.table.data)[index] = crop.row;
  a.valid.store(index * a.valid.stride[0], crop.valid ? 1 : 0);
}
