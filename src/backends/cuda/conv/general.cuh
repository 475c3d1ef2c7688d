// Any convolution or transposed convolution, in plain fp32. x and y are [batch, depth, height,
// width, channels], and w is ONNX's.
#pragma once

/// Where tap `tap` of the result at `at` reads x, or -1 in the padding.
FOVEAL_DEVICE index_t source_of(const Args& a, const Index<5>& at, const int (&tap)[3]) {
  const int strides[3] = {a.stride_z, a.stride_y, a.stride_x};
  const int dilations[3] = {a.dilation_z, a.dilation_y, a.dilation_x};
  const int pads[3] = {a.pad_z, a.pad_y, a.pad_x};
  Index<5> source{at[0], 0, 0, 0, 0};
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) {
    const int reach = tap[axis] * dilations[axis] - pads[axis];
    if (kTransposed && (at[axis + 1] - reach) % strides[axis] != 0) return -1;
    source[axis + 1] =
        kTransposed ? (at[axis + 1] - reach) / strides[axis] : at[axis + 1] * strides[axis] + reach;
    if (u32(source[axis + 1]) >= u32(a.x.size[axis + 1])) return -1;
  }
  return a.x.offset(source);
}

/// `input` and `output` count within the group.
FOVEAL_DEVICE float weight_of(const Args& a, int group, int input, int output,
                              const int (&tap)[3]) {
  return kTransposed ? a.w.get({group * a.group_inputs + input, output, tap[0], tap[1], tap[2]})
                     : a.w.get({group * a.group_outputs + output, input, tap[0], tap[1], tap[2]});
}

template <class Visit>
FOVEAL_DEVICE void for_each_tap(const Args& a, Visit visit) {
#pragma unroll 1
  for (int index = 0; index < a.w.size[2] * a.w.size[3] * a.w.size[4]; ++index) {
    const int line = index / a.w.size[4];
    const int tap[3] = {line / a.w.size[3], line % a.w.size[3], index % a.w.size[4]};
    visit(tap);
  }
}

FOVEAL_DEVICE void finish(const Args& a, const Index<5>& at, float sum) {
  float value[1] = {sum + a.bias.load(at[4])};
  evaluate(a, at, value);
  a.y.set(at, value[0]);
}

/// A thread a result, for narrow groups.
FOVEAL_DEVICE void direct(const Args& a) {
  if (thread_index() >= a.y.count()) return;
  const auto at = a.y.unravel(thread_index());
  const int group = at[4] / a.group_outputs;
  float sum = 0;
  for_each_tap(a, [&](const int (&tap)[3]) {
    const index_t source = source_of(a, at, tap);
    if (source < 0) return;
    for (int input = 0; input < a.group_inputs; ++input) {
      sum += a.x.load(source + (group * a.group_inputs + input) * a.x.stride[4]) *
             weight_of(a, group, input, at[4] % a.group_outputs, tap);
    }
  });
  finish(a, at, sum);
}

/// 256 threads make 64 pixels of 64 channels of a group, 16 input channels at a time.
FOVEAL_DEVICE void tiled(const Args& a) {
  __shared__ float inputs[16][65];
  __shared__ float weights[16][65];
  const int across = threadIdx.x % 16;
  const int down = threadIdx.x / 16;
  const int group = blockIdx.z;
  const int first_output = blockIdx.y * 64;
  auto pixels = a.y;
  pixels.size[4] = 1;
  Index<5> at[4];
#pragma unroll
  for (int row = 0; row < 4; ++row)
    at[row] = pixels.unravel(index_t(blockIdx.x) * 64 + row * 16 + down);

  float accumulators[4][4] = {};
  for_each_tap(a, [&](const int (&tap)[3]) {
    index_t sources[4];
#pragma unroll
    for (int row = 0; row < 4; ++row)
      sources[row] = at[row][0] < a.y.size[0] ? source_of(a, at[row], tap) : -1;
    for (int first = 0; first < a.group_inputs; first += 16) {
      const int input = first + across;
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        const int output = first_output + row * 16 + down;
        inputs[across][row * 16 + down] =
            input < a.group_inputs && sources[row] >= 0
                ? a.x.load(sources[row] + (group * a.group_inputs + input) * a.x.stride[4])
                : 0.0F;
        weights[across][row * 16 + down] = input < a.group_inputs && output < a.group_outputs
                                               ? weight_of(a, group, input, output, tap)
                                               : 0.0F;
      }
      __syncthreads();
#pragma unroll 4
      for (int step = 0; step < 16; ++step) {
#pragma unroll
        for (int item = 0; item < 16; ++item) {
          accumulators[item / 4][item % 4] +=
              inputs[step][item / 4 * 16 + down] * weights[step][item % 4 * 16 + across];
        }
      }
      __syncthreads();
    }
  });

#pragma unroll
  for (int item = 0; item < 16; ++item) {
    Index<5> result = at[item / 4];
    const int output = first_output + item % 4 * 16 + across;
    result[4] = group * a.group_outputs + output;
    if (result[0] < a.y.size[0] && output < a.group_outputs)
      finish(a, result, accumulators[item / 4][item % 4]);
  }
}
