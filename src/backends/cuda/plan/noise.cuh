#pragma once

/// Values between -1 and 1, plus `offset`.
FOVEAL_DEVICE void fill_with_noise(const Args& a) {
  if (thread_index() >= a.y.count()) return;
  u32 bits = static_cast<u32>(thread_index()) * 0x9e3779b1U;
  bits = (bits ^ bits >> 15) * 0x85ebca6bU;
  a.y.set(a.y.unravel(thread_index()), static_cast<float>(bits >> 8) * 0x1p-23F - 1.0F + a.offset);
}
