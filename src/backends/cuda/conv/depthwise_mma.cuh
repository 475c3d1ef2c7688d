// Depthwise convolution with a large window, on tensor cores (mma.m16n8k16).
//
// One line of the window is a Toeplitz matrix: it takes 16 neighbouring inputs of one channel to 8
// results. The product's 16 rows are two lines of each of 8 strips, which are 8 pixels wide and
// kRun high. kStrips of them side by side are a band, and share their input.
//
// A block loads its bands of kChannels channels, and parts them into a plane for each channel in
// shared memory. A warp convolves a plane in place. Then the planes are interleaved again.
#pragma once

#include "backends/cuda/conv/store.cuh"

constexpr int kBands = 8 / kStrips;
constexpr int kGroups = kChannels / 8;
constexpr int kWarps = kThreads / 32;
/// Distances in shared memory are in words, each of two neighbouring pixels.
constexpr int kLineWords = (kStrips + 1) * 4;
constexpr int kPlaneWords = kBands * kBandWords;
/// For each line of the window, its weights d and d + 1 for d from -1 on, and then zeros.
constexpr int kWeightWords = kWindowX + 2;
constexpr int kAllWeightWords = kChannels * kWindowY * kWeightWords;

using Channels = Pack<u32, 4>;

/// A band's first result.
struct Band {
  int image;
  int top;
  int left;

  FOVEAL_DEVICE Band(const Args& a, int band) {
    const u32 across = (a.y.size[2] + kStrips * 8 - 1) / (kStrips * 8);
    const u32 down = (a.y.size[1] + kRun - 1) / kRun;
    const u32 number = blockIdx.x / (kOutputs / kChannels) * kBands + band;
    image = number / across / down;
    top = number / across % down * kRun;
    left = number % across * kStrips * 8;
  }
};

FOVEAL_DEVICE int first_channel() { return blockIdx.x % (kOutputs / kChannels) * kChannels; }

FOVEAL_DEVICE u32* plane_of(int channel) {
  return reinterpret_cast<u32*>(dynamic_shared()) + kAllWeightWords + channel / 8 * kGroupWords +
         channel % 8 * kPlaneWords;
}

/// A thread's part in moving lines of kPairs pairs of pixels: 8 channels of one pair, in every
/// kStep-th line from `line`.
template <int kPairs>
struct Column {
  static constexpr int kCount = kBands * kPairs * kGroups;
  static constexpr int kStep = kThreads / kCount;

  int channel = threadIdx.x % kGroups * 8;
  int pair = threadIdx.x / kGroups % kPairs;
  int band = threadIdx.x / (kGroups * kPairs) % kBands;
  int line = threadIdx.x / kCount;

  FOVEAL_DEVICE u32* words() const { return plane_of(channel) + band * kBandWords + pair; }
};

FOVEAL_DEVICE u32 low_halves(u32 p, u32 q) { return __byte_perm(p, q, 0x5410); }
FOVEAL_DEVICE u32 high_halves(u32 p, u32 q) { return __byte_perm(p, q, 0x7632); }

FOVEAL_DEVICE void load_planes(const Args& a) {
  using Mover = Column<kLineWords>;
  constexpr int kRounds = (kLines + Mover::kStep - 1) / Mover::kStep;
  // The rounds whose loads are in flight together.
  constexpr int kBatch = kRounds <= 7 ? kRounds : (kRounds + 1) / 2;
  const Mover own;
  const Band band(a, own.band);
  const int x = band.left + own.pair * 2 - a.pad_left;
  const int top = band.top - a.pad_top;
  const index_t first = a.x.offset({band.image, top, x, first_channel() + own.channel});
  await_inputs(a.releases_early);
  if (own.line >= Mover::kStep) return;

#pragma unroll
  for (int done = 0; done < kRounds; done += kBatch) {
    Channels pixels[kBatch][2] = {};
#pragma unroll
    for (int item = 0; item < kBatch * 2; ++item) {
      const int line = (done + item / 2) * Mover::kStep + own.line;
      if (line < kLines && band.image < a.x.size[0] && u32(top + line) < u32(a.x.size[1]) &&
          u32(x + item % 2) < u32(a.x.size[2])) {
        pixels[item / 2][item % 2] = *reinterpret_cast<const Channels*>(
            a.x.data + (first + line * a.x.stride[1] + item % 2 * a.x.stride[2]));
      }
    }
#pragma unroll
    for (int round = 0; round < kBatch; ++round) {
      const int line = (done + round) * Mover::kStep + own.line;
      if (line >= kLines) continue;
      u32* to = own.words() + line * kLineWords;
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const u32 left = pixels[round][0].at[word];
        const u32 right = pixels[round][1].at[word];
        to[2 * word * kPlaneWords] = low_halves(left, right);
        to[(2 * word + 1) * kPlaneWords] = high_halves(left, right);
      }
    }
  }
}

FOVEAL_DEVICE int strip_offset(int strip) {
  return strip / kStrips * kBandWords + strip % kStrips * 4;
}

FOVEAL_DEVICE void convolve_plane(const Args& a, int channel, float bias) {
  const int lane = threadIdx.x % 32;
  u32* plane = plane_of(channel);
  // Lines 2i and 2i + 1 of every strip, as the product's left operand.
  u32 lines[kLines / 2][4];
  const u32 address =
      shared_address(plane + strip_offset(lane % 8) + lane / 8 % 2 * kLineWords + lane / 16 * 4);
#pragma unroll
  for (int pair = 0; pair < kLines / 2; ++pair)
    load_matrices(lines[pair], address + pair * 2 * kLineWords * 4);
  __syncwarp();

  // Element (k, n) of the right operand is weight k - n. This thread has n = lane / 4.
  const u32* weights =
      reinterpret_cast<const u32*>(dynamic_shared()) + channel * kWindowY * kWeightWords;
  const u32 entry = lane % 4 * 2 - lane / 4 + 1;
  const u32 near = min(entry, u32{kWeightWords - 1});
  const u32 far = min(entry + 8, u32{kWeightWords - 1});
  u32 toeplitz[kWindowY][2];
#pragma unroll
  for (int tap = 0; tap < kWindowY; ++tap) {
    toeplitz[tap][0] = weights[tap * kWeightWords + near];
    toeplitz[tap][1] = weights[tap * kWeightWords + far];
  }

  const int strip = lane / 4;
  const Band band(a, strip / kStrips);
  const int x = band.left + strip % kStrips * 8 + lane % 4 * 2;
#pragma unroll
  for (int pair = 0; pair < kRun / 2; ++pair) {
    float sums[4] = {bias, bias, bias, bias};
#pragma unroll
    for (int tap = 0; tap < kWindowY; ++tap) {
      const u32(&upper)[4] = lines[pair + tap / 2];
      const u32(&lower)[4] = lines[pair + (tap + 1) / 2];
      const int odd = tap % 2;
      const u32 inputs[4] = {upper[odd], lower[1 - odd], upper[2 + odd], lower[3 - odd]};
      multiply_16x8x16(sums, inputs, toeplitz[tap][0], toeplitz[tap][1]);
    }
#pragma unroll
    for (int item = 0; item < 4; ++item) {
      float one[1] = {sums[item]};
      activate(a, Pixel::at(a, band.image, band.top + pair * 2 + item / 2, x + item % 2),
               first_channel() + channel, one);
      sums[item] = one[0];
    }
    u32* to = plane + strip_offset(strip) + pair * 2 * kLineWords + lane % 4;
    to[0] = pack_halves(sums[0], sums[1]);
    to[kLineWords] = pack_halves(sums[2], sums[3]);
  }
}

FOVEAL_DEVICE void store_planes(const Args& a) {
  using Mover = Column<kStrips * 4>;
  const Mover own;
  const Band band(a, own.band);
  const int x = band.left + own.pair * 2;
  Writer writer;
#pragma unroll
  for (int done = 0; done < kRun; done += Mover::kStep) {
    const int line = done + own.line;
    if (line >= kRun || band.image >= a.y.size[0] || band.top + line >= a.y.size[1]) continue;
    const u32* from = own.words() + line * kLineWords;
    Channels pixels[2];
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const u32 even = from[2 * word * kPlaneWords];
      const u32 odd = from[(2 * word + 1) * kPlaneWords];
      pixels[0].at[word] = low_halves(even, odd);
      pixels[1].at[word] = high_halves(even, odd);
    }
#pragma unroll
    for (int pixel = 0; pixel < 2; ++pixel) {
      if (x + pixel >= a.y.size[2]) continue;
#pragma unroll
      for (int word = 0; word < 4; ++word)
        writer.poison = fma_halves(pixels[pixel].at[word], 0, writer.poison);
      const index_t at =
          a.y.offset({band.image, band.top + line, x + pixel, first_channel() + own.channel});
      *reinterpret_cast<Channels*>(a.y.data + at) = pixels[pixel];
    }
  }
  writer.finish(a);
}

FOVEAL_DEVICE void depthwise_mma(const Args& a) {
  const int warp = threadIdx.x / 32;
  copy_block_async<kAllWeightWords * 4, kThreads>(
      shared_address(dynamic_shared()), a.w.data + first_channel() * kWindowY * kWeightWords * 2,
      threadIdx.x);
  commit_copies();
  static_assert(kChannels == 2 * kWarps);
  const float biases[2] = {a.bias.load(first_channel() + warp),
                           a.bias.load(first_channel() + warp + kWarps)};
  load_planes(a);
  await_copies<0>();
  __syncthreads();
#pragma unroll 1
  for (int turn = 0; turn < 2; ++turn)
    convolve_plane(a, warp + turn * kWarps, turn == 0 ? biases[0] : biases[1]);
  __syncthreads();
  store_planes(a);
}
