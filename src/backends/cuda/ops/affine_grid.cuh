// y is [N, spatial..., coordinates], and theta [N, coordinates, coordinates + 1].
#pragma once

FOVEAL_DEVICE void affine_grid(const Args& a) {
  constexpr int kSpatial = decltype(a.y)::rank - 2;
  if (thread_index() >= a.y.count()) return;
  const auto place = a.y.unravel(thread_index());
  auto total = a.theta.get({{place[0], place[kSpatial + 1], kSpatial}});
#pragma unroll
  for (int column = 0; column < kSpatial; ++column) {
    const float at = place[kSpatial - column];
    const float size = a.y.size[kSpatial - column];
    const float unit = kAlignsCorners ? 2 * at / fmaxf(size - 1, 1) : (2 * at + 1) / size;
    total += (unit - 1) * a.theta.get({{place[0], place[kSpatial + 1], column}});
  }
  a.y.set(place, total);
}
