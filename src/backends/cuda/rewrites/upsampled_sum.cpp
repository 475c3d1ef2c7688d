// foveal.UpsampledSum(x...) is the sum of its inputs, each enlarged bilinearly to `sizes`.
//
// Segmentation heads upsample several levels, concatenate them and mix them with a 1x1 convolution.
// Both steps are linear, so each level can be convolved first, while it is small.

#include <algorithm>
#include <array>
#include <numeric>

#include "backends/cuda/lowering.h"
#include "backends/cuda/ops/axes.h"
#include "backends/cuda/ops/resize.h"
#include "backends/cuda/plan/placement.h"
#include "backends/cuda/rewrites/layer.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "graph/native_op.h"
#include "graph/pass.h"
#include "graph/passes/sized.h"
#include "graph/passes/view_chain.h"

namespace foveal::cuda {
namespace {

using interpolation::Mapping;

constexpr std::string_view kTransform = "coordinate_transformation_mode";
/// A thread holds two lines of each in registers.
constexpr std::size_t kMostSources = 4;

Shape summed_shape(const Node& node, Shape shape) {
  std::ranges::copy(node.get_ints("sizes"), shape.begin() + 2);
  return shape;
}

Attributes bilinear(const std::string& transform) {
  return {{"mode", std::string("linear")}, {std::string(kTransform), transform}};
}

std::vector<Mapping> mappings_by_sizes(const std::string& transform, const Shape& from,
                                       const Shape& to) {
  const Node resize{.op = "Resize", .opset = 13, .attributes = bilinear(transform)};
  const auto numbers_at = [&](std::size_t input) {
    return input == 3 ? std::vector<float>(to.begin(), to.end()) : std::vector<float>();
  };
  return interpolation::read_mappings({resize, from, to, numbers_at});
}

/// Result i reads the source at i * first + second.
std::pair<float, float> line_of(const Mapping& mapping) {
  if (!mapping.resized) return {1, 0};
  const double step = static_cast<double>(mapping.numerator) / mapping.denominator;
  return {static_cast<float>(step), static_cast<float>(mapping.shift * step + mapping.origin)};
}

void infer_upsampled(const Node& node, std::span<const Value* const> inputs,
                     std::span<Value> outputs) {
  outputs[0].dtype = inputs[0]->dtype;
  outputs[0].shape = summed_shape(node, shape_of(*inputs[0]));
}

void lower_upsampled(Lowering& op) {
  const Order last = channels_last(4);
  std::vector<View> views{op.output(0, last).permuted(last)};
  Kernel kernel("backends/cuda/rewrites/upsampled_sum.cuh", "upsampled_sum");
  std::array<std::vector<float>, 2> steps;
  std::array<std::vector<float>, 2> origins;
  std::string choice;
  const std::size_t sources = op.node().inputs.size();
  for (std::size_t index = 0; index < sources; ++index) {
    View x = op.input(index);
    const auto mappings =
        mappings_by_sizes(op.node().get_string(kTransform), x.shape, op.output_shape(0));
    for (const int axis : {0, 1}) {
      steps[axis].push_back(line_of(mappings[axis + 2]).first);
      origins[axis].push_back(line_of(mappings[axis + 2]).second);
    }
    if (x.dtype != op.input(0).dtype) x = op.dense(x, last, op.input(0).dtype);
    kernel.reads(fmt::format("x{}", index), views.emplace_back(x.permuted(last)));
    choice += fmt::format("index == {0} ? a.x{0} : ", index);
  }
  axis_reals(kernel, "step_y", steps[0]);
  axis_reals(kernel, "step_x", steps[1]);
  axis_reals(kernel, "origin_y", origins[0]);
  axis_reals(kernel, "origin_x", origins[1]);

  const View& y = views[0];
  const int lanes = pack_lanes(views, 3);
  // A longer run loads less, while there are threads enough to fill the GPU.
  std::int64_t run = 16;
  while (run > 2 && y.count() / lanes / run < 1024 * op.target().multiprocessors) run /= 2;
  op.launch(
      kernel.writes("y", y)
          .code(fmt::format(
              "FOVEAL_DEVICE auto source(const Args& a, int index) {{ return {}a.x0; }}\n", choice))
          .constant("kSources", static_cast<std::int64_t>(sources))
          .constant("kLanes", lanes)
          .constant("kRun", run)
          .block(128)
          .cover(y.count() / y.shape[1] * ceil_div(y.shape[1], run) / lanes));
}

std::vector<ValueId> expand_upsampled(GraphBuilder& make, const Node& node) {
  const ValueId sizes = make.ints(summed_shape(node, shape_of(make.graph()[node.inputs[0]])));
  std::vector<ValueId> terms;
  terms.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) {
    terms.push_back(
        make.add("Resize", {id, kNoValue, kNoValue, sizes}, bilinear(node.get_string(kTransform))));
  }
  return {make.add("Sum", terms)};
}

const RegisterNativeOp kUpsampled({.name = "UpsampledSum",
                                   .infer = infer_upsampled,
                                   .expand = expand_upsampled,
                                   .info = {.batch = batch::per_image}});
const RegisterOperators kUpsampledOperator{
    {"foveal.UpsampledSum", {kTransform, "sizes"}, lower_upsampled}};

/// The Resize that makes `id` for one reader, if UpsampledSum would do the same.
const Node* bilinear_upsampling(const Editor& editor, ValueId id) {
  const Node* node = editor.is_read_once(id) ? editor.producer(id) : nullptr;
  if (node == nullptr) return nullptr;
  const std::vector<Mapping> mappings = mappings_of(editor.graph(), *node);
  if (mappings.size() != 4 || interpolation::mode_of(*node) != interpolation::Mode::linear ||
      interpolation::transform_of(*node) == "tf_crop_and_resize" ||
      node->get_int("exclude_outside", 0) != 0 || mappings[0].resized || mappings[1].resized) {
    return nullptr;
  }
  const std::vector<Mapping> own = mappings_by_sizes(
      interpolation::transform_of(*node), sizes_of(editor, node->inputs[0]), sizes_of(editor, id));
  const auto agree = [](const Mapping& p, const Mapping& q) {
    return line_of(p) == line_of(q) && p.scale >= 1;
  };
  return std::ranges::equal(mappings, own, agree) ? node : nullptr;
}

/// A 1x1 convolution that is yet to be added.
struct Projection {
  ValueId x;
  /// [outputs, inputs]
  std::vector<float> weights;
  std::vector<float> bias;

  std::int64_t outputs() const { return std::ssize(bias); }

  /// If a linear layer makes x from tokens, as in SegFormer, takes it in where that saves work.
  void absorb_linear_layer(Editor& editor) {
    const Graph& graph = editor.graph();
    const Shape shape = sizes_of(editor, x);
    const std::int64_t middle = shape[1];
    const ViewChain chain = ViewChain::of(editor, x);
    const auto axes = chain.factors_by_axis();
    if (!editor.is_read_once(chain.source) || !axes ||
        (*axes)[1] != ViewChain::Factors{{middle, 1}} || chain.from.back() != middle) {
      return;
    }
    ViewChain pixels = chain;
    std::erase(pixels.factors, ViewChain::Factor{middle, 1});
    const Node* product = editor.producer(chain.source);
    const Tensor* shift = nullptr;
    if (product != nullptr && product->is("Add")) {
      const int side = graph.constant(product->inputs[0]) != nullptr ? 0 : 1;
      shift = graph.constant(product->inputs[side]);
      if (shift == nullptr || shift->shape() != Shape{middle}) return;
      const ValueId sums = product->inputs[1 - side];
      product = editor.is_read_once(sums) ? editor.producer(sums) : nullptr;
    }
    if (product == nullptr || !product->is("MatMul") || !pixels.keeps_order()) return;
    const Tensor* matrix = graph.constant(product->inputs[1]);
    if (matrix == nullptr || matrix->shape().size() != 2 || matrix->shape()[1] != middle ||
        graph[product->inputs[1]].quantization) {
      return;
    }
    const std::int64_t inputs = matrix->shape()[0];
    if (inputs == 0 || inputs * outputs() > middle * (inputs + outputs())) return;

    const std::vector<float> first = to_vector<float>(*matrix);
    const std::vector<float> offsets =
        shift != nullptr ? to_vector<float>(*shift) : std::vector<float>(middle);
    std::vector<float> both;
    for (std::int64_t output = 0; output < outputs(); ++output) {
      const float* row = &weights[output * middle];
      bias[output] +=
          static_cast<float>(std::inner_product(row, row + middle, offsets.data(), 0.0));
      for (std::int64_t input = 0; input < inputs; ++input) {
        both.push_back(
            static_cast<float>(std::inner_product(row, row + middle, &first[input * middle], 0.0)));
      }
    }
    weights = std::move(both);
    const ValueId tokens = product->inputs[0];
    x = add_transpose(editor, add_reshape(editor, tokens, {shape[0], shape[2], shape[3], inputs}),
                      {0, 3, 1, 2});
  }

  ValueId add(Editor& editor, const Node& like, DType dtype) {
    if (editor.is_read_once(x)) absorb_linear_layer(editor);
    Node conv = like;
    conv.inputs = {x};
    set_parameters(editor.graph(), conv, weights,
                   {outputs(), std::ssize(weights) / outputs(), 1, 1}, bias, dtype);
    return editor.add_early(std::move(conv));
  }
};

void convolve_before_upsampling(Editor& editor, Node& conv) {
  const Node* concat = conv.is("Conv") ? editor.producer(conv.inputs[0], "Concat") : nullptr;
  if (concat == nullptr || !editor.is_read_once(conv.inputs[0]) ||
      !is_sized(editor, conv.outputs[0]) ||
      !std::ranges::all_of(concat->inputs, [&](ValueId id) { return is_sized(editor, id); })) {
    return;
  }
  const std::optional<Layer> layer = layer_of(editor.graph(), conv);
  if (!layer || !is_pointwise(*layer, conv) || layer->quantization || !has_lowering(conv) ||
      normalize_axis(concat->get_int("axis"), 4) != 1 ||
      sizes_of(editor, conv.inputs[0])[1] != layer->shape[1]) {
    return;
  }

  // For each part, the index of its projection. The first is that of all parts at full size.
  std::vector<std::size_t> places;
  std::vector<Projection> projections{{kNoValue, {}, layer->bias}};
  std::vector<ValueId> full;
  std::string transform;
  std::int64_t spared = 0;
  for (const ValueId id : concat->inputs) {
    const Node* resize = bilinear_upsampling(editor, id);
    if (resize != nullptr && transform.empty()) transform = interpolation::transform_of(*resize);
    const bool moves = resize != nullptr && interpolation::transform_of(*resize) == transform &&
                       projections.size() <= kMostSources &&
                       std::ranges::count(concat->inputs, id) == 1;
    places.push_back(moves ? projections.size() : 0);
    if (moves) {
      projections.push_back({resize->inputs[0], {}, std::vector<float>(layer->outputs())});
      spared += sizes_of(editor, id)[1];
    } else {
      full.push_back(id);
    }
  }
  if (spared <= layer->outputs()) return;

  const std::vector<float> all = to_vector<float>(layer->weights);
  for (auto from = all.begin(); from != all.end();) {
    for (std::size_t part = 0; part < places.size(); ++part) {
      std::vector<float>& to = projections[places[part]].weights;
      const std::int64_t channels = sizes_of(editor, concat->inputs[part])[1];
      to.insert(to.end(), from, from + channels);
      from += channels;
    }
  }
  // Interpolation keeps a constant, so any of them can add the bias.
  if (full.empty()) projections[1].bias = layer->bias;
  const Shape shape = sizes_of(editor, conv.outputs[0]);
  Node sum{
      .op = "UpsampledSum",
      .domain = std::string(kNativeDomain),
      .opset = 1,
      .name = concat->name,
      .attributes = {{std::string(kTransform), transform}, {"sizes", Shape{shape[2], shape[3]}}}};
  for (Projection& small : std::span(projections).subspan(1))
    sum.inputs.push_back(small.add(editor, conv, layer->dtype));
  const ValueId upsampled = editor.add_early(std::move(sum));
  if (full.empty()) return replace_with(editor, upsampled);
  projections[0].x = full.size() == 1 ? full[0] : editor.add_early(concat_for(*concat, full, 1));
  editor.become("Add", {projections[0].add(editor, conv, layer->dtype), upsampled});
}

void sum_upsampled_parts(Graph& graph) { Editor::run(graph, convolve_before_upsampling); }

const RegisterPass kSumUpsampled({"sum_upsampled_parts", PassStage::gpu_tuned, sum_upsampled_parts,
                                  "fuse-upsample"});

}  // namespace
}  // namespace foveal::cuda
