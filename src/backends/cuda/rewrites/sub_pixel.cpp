// A transposed convolution whose windows do not overlap, as in U-Net and the prototypes of YOLO's
// masks. It is a 1x1 convolution that gives each pixel of the window as more channels ("sub-pixel
// convolution"), so it can run on tensor cores and multiplies no zeros.

#include <algorithm>

#include "backends/cuda/rewrites/layer.h"
#include "core/convert.h"
#include "graph/editor.h"
#include "graph/pass.h"

namespace foveal::cuda {
namespace {

bool windows_tile_result(const Node& node, const Shape& weights) {
  const auto is_all = [&](std::string_view attribute, std::int64_t value) {
    const Shape values = node.get_ints(attribute);
    return std::ranges::all_of(values, [&](std::int64_t each) { return each == value; });
  };
  if (weights.size() != 4 || weights[2] != weights[3] || weights[2] < 2) return false;
  const Shape window{weights[2], weights[3]};
  return node.get_ints("strides") == window && node.get_ints("kernel_shape", window) == window &&
         node.get_int("group", 1) == 1 && is_all("pads", 0) && is_all("output_padding", 0) &&
         is_all("dilations", 1) && !node.has("output_shape");
}

void upsample_by_sub_pixels(Graph& graph) {
  Editor::run(graph, [&](Editor& editor, Node& node) {
    const Tensor* weights = node.is("ConvTranspose") ? graph.constant(node.input(1)) : nullptr;
    if (weights == nullptr || weights->dtype() == DType::f64 ||
        !windows_tile_result(node, weights->shape())) {
      return;
    }
    const DType dtype = weights->dtype();
    const Shape shape = weights->shape();
    const std::int64_t inputs = shape[0];
    const std::int64_t outputs = shape[1];
    const std::int64_t taps = shape[2] * shape[3];
    std::vector<float> bias(outputs);
    if (node.input(2) != kNoValue) {
      const Tensor* given = graph.constant(node.input(2));
      if (given == nullptr || given->shape() != Shape{outputs}) return;
      bias = to_vector<float>(*given);
    }

    // From [input, output, tap] to [tap, output, input].
    const std::vector<float> from = to_vector<float>(*weights);
    std::vector<float> filters;
    std::vector<float> biases;
    filters.reserve(from.size());
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      biases.insert(biases.end(), bias.begin(), bias.end());
      for (std::int64_t output = 0; output < outputs; ++output) {
        for (std::int64_t input = 0; input < inputs; ++input)
          filters.push_back(from[(input * outputs + output) * taps + tap]);
      }
    }
    Node conv{.op = "Conv", .name = node.name, .inputs = {node.inputs[0]}};
    set_parameters(graph, conv, filters, {taps * outputs, inputs, 1, 1}, biases, dtype);
    editor.become("DepthToSpace", {editor.add("Conv", conv.inputs)}, {{"blocksize", shape[2]}});
  });
}

const RegisterPass kSubPixel({"upsample_by_sub_pixels", PassStage::gpu_fuse, upsample_by_sub_pixels,
                              "sub-pixel"});

}  // namespace
}  // namespace foveal::cuda
