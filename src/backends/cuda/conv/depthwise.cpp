#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "backends/cuda/conv/convolution.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

struct Tiling {
  int lanes;
  int run_y;
  int run_x;
  bool slides = false;
};

/// Columns for each thread, tall enough to leave a multiprocessor only so many warps.
std::vector<Tiling> sliding_tilings(const Convolution& conv, const Target& target) {
  if (conv.dilations != Shape{1, 1} || conv.taps() > 49 || std::ranges::max(conv.strides) > 2)
    return {};
  const int lanes = conv.taps() <= 9 ? 4 : 2;
  const std::int64_t height = conv.y.shape[2];
  const std::int64_t width = conv.y.shape[3];
  std::vector<Tiling> tilings;
  for (const auto& [run_x, warps] : {std::pair{4, 8}, {4, 16}, {2, 16}, {2, 32}}) {
    const std::int64_t columns =
        conv.y.shape[0] * ceil_div(width, run_x) * ceil_div(conv.outputs(), lanes);
    const std::int64_t strips = std::clamp<std::int64_t>(
        32L * warps * target.multiprocessors / columns, 1, ceil_div(height, 3));
    tilings.push_back({lanes, static_cast<int>(ceil_div(height, strips)), run_x, true});
  }
  return tilings;
}

std::vector<Tiling> tilings_for(const Convolution& conv, const Target& target) {
  if (!target.specialized) return {{4, 2, 2}};
  // Few results want many threads, and many results want each input loaded seldom.
  if (conv.y.count() < 4096L * target.multiprocessors)
    return {{4, 1, 1}, {2, 1, 1}, {2, 1, 2}, {4, 1, 2}, {2, 2, 2}};
  std::vector<Tiling> tilings{{4, 2, 2}, {8, 2, 2}};
  std::ranges::copy(sliding_tilings(conv, target), std::back_inserter(tilings));
  tilings.insert(tilings.end(), {{2, 4, 4}, {4, 2, 4}, {4, 4, 2}, {8, 4, 1}});
  return tilings;
}

std::vector<Candidate> depthwise_candidates(Lowering& op, const Convolution& conv) {
  if (!is_plain(conv) || suits_tensor_cores(conv, op.target()) || conv.second_conv) return {};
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

  std::vector<Candidate> candidates;
  std::set<std::string> names;
  for (auto [lanes, run_y, run_x, slides] : tilings_for(conv, op.target())) {
    if (conv.x.dtype != DType::f16) lanes = std::min(lanes, 4);
    while (!conv.x.is_vectorizable(1, lanes)) lanes /= 2;
    if (taps > 25 && !slides) run_y = 1;
    const std::string name =
        fmt::format("{}x{}x{}{}", run_y, run_x, lanes, slides ? " in a loop" : "");
    if (!names.insert(name).second) continue;
    Kernel kernel = convolution_kernel("backends/cuda/conv/depthwise.cuh",
                                       slides ? "sliding" : "depthwise", conv, lanes);
    kernel.reads("w", weights)
        .reads("bias", padded_bias(op, conv, channels))
        .constant("kRunY", run_y)
        .constant("kRunX", run_x)
        .block(slides ? 64 : 128)
        .cover(conv.y.shape[0] * ceil_div(conv.y.shape[2], run_y) *
               ceil_div(conv.y.shape[3], run_x) * channels / lanes);
    candidates.push_back({name, {std::move(kernel)}});
  }
  return candidates;
}

const Family kDepthwiseFamily(40, depthwise_candidates);

}  // namespace
}  // namespace foveal::cuda
