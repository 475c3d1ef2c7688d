#pragma once

/// `a.least` and `a.most` are the extremes of x.
FOVEAL_DEVICE void dynamic_quantize(const Args& a) {
  const float least = min_nan(a.least.load(0), 0.0F);
  const float most = max_nan(a.most.load(0), 0.0F);
  const float scale = most == least ? 1.0F : (most - least) / 255;
  const auto saturate = [](float value) { return fminf(fmaxf(value, 0.0F), 255.0F); };
  const float zero_point = rintf(saturate(-least / scale));
  if (thread_index() == 0) {
    a.scale.store(0, scale);
    a.zero_point.store(0, zero_point);
  }
  if (thread_index() >= a.y.count()) return;
  const auto place = a.y.unravel(thread_index());
  a.y.set(place, saturate(rintf(a.x.get(place) / scale) + zero_point));
}
