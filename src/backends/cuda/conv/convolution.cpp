#include "backends/cuda/conv/convolution.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/shape.h"

namespace foveal::cuda {
namespace {

/// A copy, if the input's layout or type would keep the fast kernels from it.
View with_channels_last(Lowering& op, const View& x, DType dtype) {
  const bool packs = size_of(dtype) <= 2;
  if (x.dtype == dtype && (packs ? has_aligned_pixels(x) : x.strides[1] == 1)) return x;
  View copy = pixel_scratch(op, dtype, x.shape);
  op.copy(x, copy);
  return copy;
}

/// Only cuDNN has a fast kernel for it, but cuDNN gives no fp32 result from fp16 factors. tf32
/// keeps as many bits of them.
bool needs_cudnn_in_tf32(const Convolution& conv, const Target& target) {
  return conv.precision == Precision::fp16 && conv.y.dtype == DType::f32 && conv.weights &&
         !conv.transposed && !conv.quantized && !suits_tensor_cores(conv, target) &&
         !is_depthwise(conv) && target.specialized && target.optimizations.has(Optimization::cudnn);
}

/// With its operands' channels last.
void attach_epilogue(Kernel& kernel, const Convolution& conv, int lanes, std::string_view scope) {
  const Order last = channels_last(4);
  Expression epilogue = conv.epilogue;
  epilogue.map_views([&](const View& view) { return view.permuted(last); });
  attach(kernel, epilogue, conv.y.permuted(last).shape, lanes, is_coarse(epilogue, conv.y), scope);
}

}  // namespace

std::string Convolution::key() const {
  std::string text = fmt::format("conv {} {} {} {} {} {} {} {} {} {}", key_of(x), key_of(y), window,
                                 strides, dilations, pads_before, pads_after, groups,
                                 bias.has_value(), static_cast<int>(precision));
  if (transposed) text += " transposed";
  if (weight_parts > 1) text += " exact";
  if (quantized && quantized->zero_point != 0) text += " asymmetric";
  if (variable_weights) text += key_of(*variable_weights);
  for (const View& part : more_inputs) text += key_of(part);
  for (const Expression::Term& term : epilogue.terms) {
    text += term.kind == Expression::Term::Kind::operand
                ? key_of(term.view)
                : fmt::format("{}{}", term.op, term.arguments);
  }
  return second_conv ? text + " then " + second_conv->key() : text;
}

double Convolution::flops() const {
  const auto pairs = transposed ? x.count() * outputs() : y.count() * inputs();
  const auto products = pairs / groups / input_parts * taps();
  return 2.0 * static_cast<double>(products) + (second_conv ? second_conv->flops() : 0);
}

Candidate Convolution::reference(Lowering& op) const {
  Candidate plain = general_candidate(op, *this);
  if (second_conv)
    std::ranges::move(second_conv->reference(op).kernels, std::back_inserter(plain.kernels));
  return plain;
}

bool Convolution::quantizes() const {
  return x.dtype == DType::f8 || epilogue.quantizes() || (second_conv && second_conv->quantizes());
}

std::shared_ptr<const Problem> Convolution::joined_with(const Problem& next) const {
  const auto* second = dynamic_cast<const Convolution*>(&next);
  const auto reads_y = [this](const Expression::Term& term) {
    return term.view.buffer == y.buffer;
  };
  if (second == nullptr || quantized || !is_plain(*second) ||
      second->precision != Precision::fp16 || second->groups != 1 || !second->more_inputs.empty() ||
      !second->x.same_as(y) || y.dtype != DType::f16 || !has_aligned_pixels(y) ||
      outputs() % 8 != 0 || std::ranges::any_of(second->epilogue.terms, reads_y)) {
    return nullptr;
  }
  auto both = std::make_shared<Convolution>(*this);
  both->second_conv = std::make_shared<const Convolution>(*second);
  return both;
}

std::int64_t Convolution::inputs() const {
  std::int64_t channels = x.shape[1];
  for (const View& part : more_inputs) channels += part.shape[1];
  return channels;
}

std::int64_t Convolution::taps() const { return element_count(window); }

bool Convolution::is_pointwise() const {
  const Shape none{0, 0};
  return taps() == 1 && strides == Shape{1, 1} && pads_before == none && pads_after == none;
}

void complete_epilogue(Expression& epilogue, const Lowering& op) {
  if (op.epilogue() != nullptr) epilogue.then(*op.epilogue());
  for (Expression::Term& term : epilogue.terms) {
    if (term.kind == Expression::Term::Kind::operand && !term.repeated)
      term.view = term.view.broadcast_to(op.output_shape(0));
  }
}

void run_convolution(Lowering& op, Convolution conv) {
  // The kernels take a negative offset to mean padding.
  if (std::ranges::min(conv.x.strides) < 0) conv.x = op.dense(conv.x, conv.x.order());
  conv.quantized = op.quantized_input();
  conv.precision = conv.quantized ? Precision::fp16 : op.precision();
  if (conv.quantized) {
    conv.weight_scales = op.input_value(1).quantization->scales;
    conv.weight_scales.resize(conv.outputs(), float{conv.weight_scales[0]});
  }
  const Target& target = op.target();
  if (suits_tensor_cores(conv, target)) conv.weight_parts = op.weight_parts();
  if (op.splits_factors()) split_factors(op, conv);
  if (needs_cudnn_in_tf32(conv, target)) {
    conv.precision = Precision::tf32;
    conv.explanation = {"tf32", "its result is fp32, which cuDNN cannot give from fp16"};
  }
  if (conv.weights && !conv.transposed && !is_stem(conv, target)) {
    const DType dtype = conv.quantized                      ? conv.x.dtype
                        : conv.precision == Precision::fp16 ? DType::f16
                                                            : DType::f32;
    conv.x = with_channels_last(op, conv.x, dtype);
    for (View& part : conv.more_inputs) part = with_channels_last(op, part, dtype);
  }
  op.solve(std::make_shared<const Convolution>(std::move(conv)));
}

bool is_plain(const Convolution& conv) {
  return conv.weights && !conv.transposed && conv.window.size() == 2 && conv.x.count() > 0;
}

bool suits_tensor_cores(const Convolution& conv, const Target& target) {
  return is_plain(conv) && conv.precision == Precision::fp16 && !conv.quantized &&
         conv.groups == 1 && target.optimizations.has(Optimization::own_conv);
}

bool is_stem(const Convolution& conv, const Target& target) {
  return suits_tensor_cores(conv, target) && conv.more_inputs.empty() && conv.inputs() <= 4 &&
         std::ranges::max(conv.strides) <= 2 && conv.dilations == Shape{1, 1} &&
         conv.window[0] <= 7 && conv.window[1] <= 8;
}

bool is_depthwise(const Convolution& conv) {
  return is_plain(conv) && conv.groups > 1 && conv.groups == conv.inputs() &&
         conv.groups == conv.outputs() && conv.taps() <= 81;
}

bool has_aligned_pixels(const View& view) {
  const int lanes = size_of(view.dtype) == 1 ? 16 : 8;
  View whole_packs = view;
  whole_packs.shape[1] = lanes;
  return whole_packs.is_vectorizable(1, lanes);
}

View pixel_scratch(Lowering& op, DType dtype, const Shape& shape) {
  Shape padded = shape;
  if (size_of(dtype) <= 2)
    padded[1] = round_up(padded[1], static_cast<std::int64_t>(16 / size_of(dtype)));
  return op.scratch(dtype, padded, channels_last(padded.size())).sliced(1, 0, shape[1]);
}

Kernel convolution_kernel(std::string_view file, std::string_view function, const Convolution& conv,
                          int lanes) {
  const Order last = channels_last(4);
  const Convolution& stored = conv.second_conv ? *conv.second_conv : conv;
  // No word is longer than 16 bytes.
  const int word = std::min(lanes, static_cast<int>(16 / size_of(stored.y.dtype)));
  View whole_packs = stored.y;
  whole_packs.shape[1] = word;

  Kernel kernel(file, function);
  kernel.reads("x", conv.x.permuted(last))
      .writes("y", stored.y.permuted(last))
      .constant("kInputs", conv.inputs())
      .constant("kOutputs", stored.outputs())
      .constant("kWindowY", conv.window[0])
      .constant("kWindowX", conv.window[1])
      .constant("kStrideY", conv.strides[0])
      .constant("kStrideX", conv.strides[1])
      .constant("kDilationY", conv.dilations[0])
      .constant("kDilationX", conv.dilations[1])
      .constant("kWeightParts", conv.weight_parts)
      .constant("kStoresPacks", whole_packs.is_vectorizable(1, word) ? 1 : 0)
      .constant("kPackLanes", lanes)
      .value("pad_top", conv.pads_before[0])
      .value("pad_left", conv.pads_before[1])
      .awaits_inputs_itself();
  attach_epilogue(kernel, stored, lanes, {});
  if (conv.second_conv) attach_epilogue(kernel, conv, lanes, "first_conv");
  return kernel;
}

int channel_of_column(int column, int width) {
  const int base = column / 32 * 32;
  const int lanes = width - base >= 32 ? 8 : 4;
  return base + column % 8 / 2 * lanes + (column - base) / 8 * 2 + column % 2;
}

}  // namespace foveal::cuda
