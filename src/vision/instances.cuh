// The kernels of Instances. Each reads a.table and a.detections [B,K,8], which are dense, and has
// the members of InstanceRule as constants. a.planes is [B,P,h,w], with a plane for each prototype
// or for each of the head's rows.
#pragma once

#include "vision/instance_math.h"

namespace foveal::vision {

constexpr auto kKind = static_cast<MaskKind>(kMaskKind);

template <class A>
FOVEAL_DEVICE const Detection* detections_of(const A& a, int image) {
  return reinterpret_cast<const Detection*>(a.detections.data + image * a.detections.stride[0]);
}

template <class A>
FOVEAL_DEVICE GridAxes plane_axes(const A& a, const ImageRow& row) {
  return axes_of(row, {a.canvas_width, a.canvas_height}, {a.plane_width, a.plane_height},
                 Sampling::bilinear);
}

/// The sum of `own` over this lane and those before it.
template <class T>
FOVEAL_DEVICE T sum_through_lane(T own) {
  for (int distance = 1; distance < 32; distance *= 2) {
    const T earlier = __shfl_up_sync(kWholeWarp, own, distance);
    if (static_cast<int>(threadIdx.x) % 32 >= distance) own += earlier;
  }
  return own;
}

/// One warp writes an image's Instances, and places their masks one after another.
template <class A>
FOVEAL_DEVICE void place_instances(const A& a, int image, const ImageRow& row,
                                   PayloadHeader& header, Instance* out) {
  const GridAxes axes = plane_axes(a, row);
  long long words = header.bytes / 4;
  long long tiles = 0;
  for (int first = 0; first < header.count; first += 32) {
    const int slot = first + static_cast<int>(threadIdx.x);
    Instance own{};
    if (slot < header.count) {
      const Detection found = detections_of(a, image)[slot];
      own.box = kClip != 0 ? clip_box(found.box, row) : found.box;
      own.score = found.score;
      own.class_id = found.class_id;
      if constexpr (kHasAngle) {
        own.angle = static_cast<float>(a.angles.get({{image, found.index, 0}}));
        if (!is_finite(own.angle)) a.filled.fault.raise(Fault::not_a_number);
      }
      CellBounds bounds;
      if constexpr (kKind == MaskKind::picture) {
        bounds =
            reinterpret_cast<const CellBounds*>(a.bounds.data + image * a.bounds.stride[0])[slot];
      }
      own.window = mask_window(kKind, row, axes, found.box, bounds);
    }
    if constexpr (kKind != MaskKind::none) {
      // A picture has at most 2^28 pixels, so 32 masks' tiles fit an int, but not their words.
      const long long words_through = sum_through_lane(words_in(own.window));
      const int tiles_through = sum_through_lane(tiles_in(own.window));
      own.first_word = words + words_through - words_in(own.window);
      own.first_tile = static_cast<int>(tiles + tiles_through - tiles_in(own.window));
      words += __shfl_sync(kWholeWarp, words_through, 31);
      tiles += __shfl_sync(kWholeWarp, tiles_through, 31);
    }
    if (slot < header.count) out[slot] = own;
  }
  header.bytes = words * 4;
  header.tiles = static_cast<int>(tiles);
}

/// A cell of one detection's plane. Past the plane's edge, the edge's.
template <class A>
FOVEAL_DEVICE float plane_cell(const A& a, int image, int row, const float* coefficients, int x,
                               int y) {
  x = lesser(x, a.plane_width - 1);
  y = lesser(y, a.plane_height - 1);
  float value = 0;
  if constexpr (kKind == MaskKind::prototypes) {
    const index_t start = a.planes.offset({{image, 0, y, x}});
#pragma unroll 8
    for (int first = 0; first < kPrototypes; first += kLanes) {
      float numbers[kLanes];
      a.planes.load_pack(start + first * a.planes.stride[1], numbers);
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) value += coefficients[first + lane] * numbers[lane];
    }
  } else {
    value = static_cast<float>(a.planes.get({{image, row, y, x}}));
  }
  if (!is_finite(value)) a.planes.fault.raise(Fault::not_a_number);
  return value;
}

}  // namespace foveal::vision

/// For MaskKind::picture: finds the CellBounds of each detection's plane, in a.bounds [B,K,4].
/// A block takes one detection at a time, and blockIdx.y is the image.
template <class A>
FOVEAL_DEVICE void bound_planes(const A& a) {
  using namespace foveal::vision;
  __shared__ int edges[kThreads / 32][4];
  const int image = static_cast<int>(blockIdx.y);
  const int thread = static_cast<int>(threadIdx.x);
  const Detection* found = detections_of(a, image);
  const auto least = [](int x, int y) { return lesser(x, y); };
  const auto most = [](int x, int y) { return greater(x, y); };
  for (int slot = static_cast<int>(blockIdx.x); slot < found[0].count; slot += gridDim.x) {
    const int row = found[slot].index;
    CellBounds own;
#pragma unroll 4
    for (int cell = thread; cell < a.plane_width * a.plane_height; cell += kThreads) {
      const int x = cell % a.plane_width;
      const int y = cell / a.plane_width;
      if (plane_cell(a, image, row, nullptr, x, y) > a.mask_threshold) own.add(x, y);
    }
    own = {reduce_warp(own.left, least), reduce_warp(own.top, least), reduce_warp(own.right, most),
           reduce_warp(own.bottom, most)};
    if (thread % 32 == 0) *reinterpret_cast<CellBounds*>(edges[thread / 32]) = own;
    __syncthreads();
    if (thread < 4) {
      int edge = edges[0][thread];
      for (int warp = 1; warp < kThreads / 32; ++warp) {
        edge = thread < 2 ? least(edge, edges[warp][thread]) : most(edge, edges[warp][thread]);
      }
      a.bounds.set({{image, slot, thread}}, edge);
    }
    __syncthreads();
  }
}

/// A block writes all of one image's payload but the masks' bits, from a.angles [B,N,1] and
/// a.keypoints [B,N,columns]. a.filled [B] says whether there is room for all of it.
template <class A>
FOVEAL_DEVICE void gather_instances(const A& a) {
  using namespace foveal::vision;
  const int image = static_cast<int>(blockIdx.x);
  const int thread = static_cast<int>(threadIdx.x);
  const auto* table = reinterpret_cast<const ImageRow*>(a.table.data);
  const ImageRow row = table[image];
  const Detection* found = detections_of(a, image);
  const int count = found[0].count;
  PayloadHeader* payload = payload_of(table, image);
  PayloadHeader header{masks_offset(kPoints, count), row.width, row.height, count, 0};
  if (payload != nullptr && header.bytes <= row.payload_bytes) {
    auto* instances = reinterpret_cast<Instance*>(payload + 1);
    if (thread < 32) {
      place_instances(a, image, row, header, instances);
    } else if constexpr (kPoints > 0) {
      InstanceRule rule;
      rule.units = static_cast<BoxUnits>(kUnits);
      rule.clip = kClip != 0;
      rule.point_columns = kPointColumns;
      rule.point_logits = kPointLogits != 0;
      for (int index = thread - 32; index < count * kPoints; index += kThreads - 32) {
        const int source = found[index / kPoints].index;
        const Keypoint point = decode_keypoint(
            rule, row, {a.canvas_width, a.canvas_height}, index % kPoints, [&](int column) {
              return static_cast<float>(a.keypoints.get({{image, source, column}}));
            });
        if (!is_sound(point)) a.filled.fault.raise(Fault::not_a_number);
        reinterpret_cast<Keypoint*>(instances + count)[index] = point;
      }
    }
  }
  if (thread != 0) return;
  if (payload != nullptr) *payload = header;
  a.filled.set({{image}}, payload != nullptr && header.bytes <= row.payload_bytes ? 1 : 0);
}

/// A block makes one tile of a mask at a time, and a thread one word. blockIdx.y is the image.
/// a.coefficients is [B,N,kPrototypes].
template <class A>
FOVEAL_DEVICE void draw_masks(const A& a) {
  using namespace foveal::vision;
  // Other kernels of this file have other blocks, so the check must wait for the template's use.
  static_assert((sizeof(A) == 0 || kThreads == 2 * kMaskTile) && kMaskTile == 2 * kBandRows);
  // Enough for a plane that is as fine as the picture. A finer one is read where it lies.
  constexpr int kPatchCells = (kMaskTile + kMaskTaps) * (kMaskTile + kMaskTaps);
  __shared__ float patch[kPatchCells];
  __shared__ float coefficients[kPrototypes > 0 ? kPrototypes : 1];
  // The tile's columns, then its rows.
  __shared__ GridTaps taps[kThreads];

  const int image = static_cast<int>(blockIdx.y);
  const int thread = static_cast<int>(threadIdx.x);
  const ImageRow& row = reinterpret_cast<const ImageRow*>(a.table.data)[image];
  if (a.filled.get({{image}}) == 0) return;
  const PayloadHeader header = *reinterpret_cast<const PayloadHeader*>(row.payload);
  if (static_cast<int>(blockIdx.x) >= header.tiles) return;
  const auto* instances = reinterpret_cast<const Instance*>(row.payload + kHeaderBytes);
  const GridAxes axes = plane_axes(a, row);

  for (int tile = static_cast<int>(blockIdx.x); tile < header.tiles; tile += gridDim.x) {
    // The last mask that starts at or before this tile. One with no tiles is never that.
    int slot = 0;
    for (int end = header.count; end - slot > 1;) {
      const int middle = (slot + end) / 2;
      if (instances[middle].first_tile <= tile) {
        slot = middle;
      } else {
        end = middle;
      }
    }
    const Instance own = instances[slot];
    const Detection found = detections_of(a, image)[slot];
    const int tiles_across = cells_across(own.window.width, kMaskTile);
    const int left = (tile - own.first_tile) % tiles_across * kMaskTile;
    const int top = (tile - own.first_tile) / tiles_across * kMaskTile;
    const int width = lesser(kMaskTile, own.window.width - left);
    const int height = lesser(kMaskTile, own.window.height - top);
    const int column = thread % kMaskTile;
    const MaskPlace place{kKind, axes, found.box};
    taps[thread] = thread < kMaskTile ? place.across(own.window.x + left + column)
                                      : place.down(own.window.y + top + column);
    if constexpr (kKind == MaskKind::prototypes) {
      for (int i = thread; i < kPrototypes; i += kThreads) {
        coefficients[i] = static_cast<float>(a.coefficients.get({{image, found.index, i}}));
      }
    }
    __syncthreads();

    const GridTaps* down = taps + kMaskTile;
    const Rect cells = cells_under(taps[0], down[0], taps[width - 1], down[height - 1]);
    const auto direct = [&](int x, int y) {
      return plane_cell(a, image, found.index, coefficients, x, y);
    };
    const bool fits = cells.width * cells.height <= kPatchCells;
    for (int i = thread; fits && i < cells.width * cells.height; i += kThreads) {
      patch[i] = direct(cells.x + i % cells.width, cells.y + i / cells.width);
    }
    __syncthreads();

    const int band_top = thread / kMaskTile * kBandRows;
    if (column < width && band_top < height) {
      const GridTaps across = taps[column];
      const int rows = lesser(kBandRows, height - band_top);
      const auto staged = [&](int x, int y) {
        return patch[(y - cells.y) * cells.width + x - cells.x];
      };
      const long long band = (top + band_top) / kBandRows;
      reinterpret_cast<u32*>(
          row.payload)[own.first_word + band * own.window.width + left + column] =
          fits ? mask_word(across, down + band_top, rows, a.mask_threshold, staged)
               : mask_word(across, down + band_top, rows, a.mask_threshold, direct);
    }
    __syncthreads();
  }
}
