#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "backends/cuda/conv/convolution.h"
#include "core/shape.h"

namespace foveal::cuda {

std::vector<Candidate> depthwise_candidates(Lowering& op, const Convolution& conv) {
  const std::int64_t channels = conv.inputs();
  const std::int64_t taps = conv.taps();
  const bool compact = (conv.window[0] - 1) * conv.dilations[0] < 16 &&
                       (conv.window[1] - 1) * conv.dilations[1] < 16 && conv.strides[0] <= 4 &&
                       conv.strides[1] <= 4;
  if (conv.groups != channels || conv.outputs() != channels || !compact || taps > 81) return {};
  const View weights = packed_weights(
      op, conv, "depthwise", DType::f32, channels * taps, [=](const float* from, float* to) {
        for (std::int64_t item = 0; item < channels * taps; ++item) {
          to[item % taps * channels + item / taps] = from[item];
        }
      });

  struct Tiling {
    int lanes;
    int run_y;
    int run_x;
  };
  // Few results want many threads, and many results want each input loaded seldom.
  const bool few = op.target().specialised && conv.y.count() < 4096L * op.target().multiprocessors;
  const std::vector<Tiling> tilings =
      few ? std::vector<Tiling>{{4, 1, 1}, {2, 1, 1}, {2, 1, 2}, {4, 1, 2}, {2, 2, 2}}
          : std::vector<Tiling>{{4, 2, 2}, {4, 2, 4}, {4, 4, 2}, {8, 2, 2}, {8, 4, 1}, {2, 4, 4}};
  std::vector<Candidate> candidates;
  std::set<std::string> names;
  for (auto [lanes, run_y, run_x] : tilings) {
    if (conv.x.dtype != DType::f16) lanes = std::min(lanes, 4);
    while (!conv.x.is_vectorizable(1, lanes)) lanes /= 2;
    if (taps > 25) run_y = 1;
    const std::string name = fmt::format("{}x{}x{}", run_y, run_x, lanes);
    if (!names.insert(name).second) continue;
    Kernel kernel =
        convolution_kernel("backends/cuda/conv/depthwise.cuh", "depthwise", conv, lanes);
    kernel.reads("w", weights)
        .reads("bias", padded_bias(op, conv, channels))
        .constant("kRunY", run_y)
        .constant("kRunX", run_x)
        .block(128)
        .cover(conv.y.shape[0] * ceil_div(conv.y.shape[2], run_y) *
               ceil_div(conv.y.shape[3], run_x) * channels / lanes);
    candidates.push_back({name, {std::move(kernel)}});
    if (!op.target().specialised) break;
  }
  return candidates;
}

}  // namespace foveal::cuda
