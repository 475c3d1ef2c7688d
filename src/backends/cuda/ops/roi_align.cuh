// RoiAlign. `x` is [N,H,W,C] and `y` is [R,h,w,C]; a thread has kLanes channels of one bin.
#pragma once

/// Where a sample falls between two rows, or two columns.
struct Taps {
  bool inside;
  index_t low, high;
  float low_weight, high_weight;
};

/// The samples of one bin along one axis.
struct BinAxis {
  float start;
  float size;
  float samples;

  FOVEAL_DEVICE BinAxis(const Args& a, float from, float to, int bin, int bins) {
    const float first = from * a.scale - a.shift;
    const float length = to * a.scale - a.shift - first;
    size = (a.shift == 0 ? max_nan(length, 1.0F) : length) / bins;
    start = first + bin * size;
    samples = kSamples > 0 ? kSamples : fmaxf(ceilf(size), 0.0F);
  }

  FOVEAL_DEVICE Taps taps(int sample, int length, index_t stride) const {
    const float at = start + (sample + 0.5F) * size / samples;
    const float inside = fminf(fmaxf(at, 0.0F), length - 1.0F);
    const int low = static_cast<int>(inside);
    return {at >= -1 && at <= length, low * stride, min(low + 1, length - 1) * stride,
            1 - (inside - low), inside - low};
  }
};

FOVEAL_DEVICE void roi_align(const Args& a) {
  using Number = decltype(a.x)::value;
  // Past this a thread would sample for seconds.
  constexpr float kMostSamples = 1 << 20;
  if (thread_index() >= a.y.count() / kLanes) return;
  const auto index = a.y.unravel<kLanes>(thread_index());
  const int roi = index[0];
  const BinAxis rows(a, a.rois.get({roi, 1}), a.rois.get({roi, 3}), index[1], a.y.size[1]);
  const BinAxis columns(a, a.rois.get({roi, 0}), a.rois.get({roi, 2}), index[2], a.y.size[2]);
  const i64 image = a.images.get({roi});
  const float samples = rows.samples * columns.samples;
  if (rows.start != rows.start || columns.start != columns.start) {
    return a.fault.raise(Fault::not_a_number);
  }
  if (image < 0 || image >= a.x.size[0] || fmaxf(samples, rows.samples) > kMostSamples) {
    return a.fault.raise(Fault::bad_index);
  }

  const index_t base = a.x.offset({static_cast<int>(image), 0, 0, index[3]});
  Number result[kLanes];
#pragma unroll
  for (Number& lane : result) lane = kMax && samples > 0 ? -infinity() : 0;
  for (int i = 0; i < static_cast<int>(rows.samples); ++i) {
    const Taps row = rows.taps(i, a.x.size[1], a.x.stride[1]);
    for (int j = 0; j < static_cast<int>(columns.samples); ++j) {
      const Taps column = columns.taps(j, a.x.size[2], a.x.stride[2]);
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        Number values[kLanes] = {};
        if (row.inside && column.inside) {
          a.x.load_pack(base + (corner < 2 ? row.low : row.high) +
                            (corner % 2 == 0 ? column.low : column.high),
                        values);
        }
        const Number weight = (corner < 2 ? row.low_weight : row.high_weight) *
                              (corner % 2 == 0 ? column.low_weight : column.high_weight);
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          // ONNX takes the largest weighted corner, not the largest interpolated sample.
          const Number term = weight * values[lane];
          const bool wins = term > result[lane] || term != term;
          result[lane] = !kMax ? result[lane] + term : wins ? term : result[lane];
        }
      }
    }
  }
  if (!kMax) {
#pragma unroll
    for (Number& lane : result) lane *= 1 / fmaxf(samples, 1.0F);
  }
  a.y.store_pack(a.y.offset(index), result);
}
