// A thread completes one face. a.table [N,32], a.detections [N,K,8] and a.faces [N,K,20] are dense,
// and a.head is [N,rows,10].
#pragma once

#include "vision/crop_math.h"

FOVEAL_DEVICE void find_face_points(const Args& a) {
  using namespace foveal::vision;
  const index_t index = thread_index();
  const int image = static_cast<int>(index / a.faces.size[1]);
  if (image >= a.faces.size[0]) return;
  const Detection detection = reinterpret_cast<const Detection*>(a.detections.data)[index];
  FoundFace face{};
  if (index % a.faces.size[1] < detection.count) {
    const ImageRow& row = reinterpret_cast<const ImageRow*>(a.table.data)[image];
    const auto offset = [&](int column) { return a.head.get({image, detection.index, column}); };
    face =
        find_points(detection, row, {kFirstStride, kLevels, kAnchors}, {a.width, a.height}, offset);
  }
  reinterpret_cast<FoundFace*>(a.faces.data)[index] = face;
}
