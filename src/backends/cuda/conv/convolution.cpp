#include "backends/cuda/conv/convolution.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/shape.h"

namespace foveal::cuda {
namespace {

/// How many of foveal's own kernels Effort::normal times.
constexpr std::size_t kShortlist = 6;

std::string describe(const View& view) {
  return fmt::format("{}{}{}+{}{}", name_of(view.dtype), view.shape, view.strides, view.offset % 8,
                     view.buffer->kind == Buffer::Kind::external ? "x" : "");
}

std::string tuning_key(const Convolution& conv, Precision precision) {
  std::string key =
      fmt::format("conv {} {} {} {} {} {} {} {} {} {}", describe(conv.x), describe(conv.y),
                  conv.window, conv.strides, conv.dilations, conv.pads_before, conv.pads_after,
                  conv.groups, conv.bias.has_value(), static_cast<int>(precision));
  if (conv.transposed) key += " transposed";
  if (conv.weight_parts > 1) key += " exact";
  if (conv.variable_weights) key += describe(*conv.variable_weights);
  for (const View& part : conv.more_inputs) key += describe(part);
  for (const Expression::Term& term : conv.epilogue.terms) {
    key += term.kind == Expression::Term::Kind::operand
               ? describe(term.view)
               : fmt::format("{}{}", term.op, term.arguments);
  }
  return key;
}

/// A copy, if the input's layout or type would keep the fast kernels from it.
View with_channels_last(Lowering& op, const View& x, DType dtype) {
  if (x.dtype == dtype && (dtype == DType::f16 ? has_aligned_pixels(x) : x.strides[1] == 1))
    return x;
  Shape padded = x.shape;
  if (dtype == DType::f16) padded[1] = round_up(padded[1], 8);
  View copy = op.scratch(dtype, padded, channels_last(padded.size())).sliced(1, 0, x.shape[1]);
  op.copy(x, copy);
  return copy;
}

/// Takes from each list in turn, so that a shortlist holds the best of every family.
std::vector<Candidate> interleave(std::vector<Candidate> first, std::vector<Candidate> second) {
  std::vector<Candidate> all;
  for (std::size_t index = 0; index < std::max(first.size(), second.size()); ++index) {
    if (index < first.size()) all.push_back(std::move(first[index]));
    if (index < second.size()) all.push_back(std::move(second[index]));
  }
  return all;
}

bool is_plain(const Convolution& conv) {
  return conv.weights && !conv.transposed && conv.window.size() == 2 && conv.x.count() > 0;
}

bool suits_tensor_cores(const Lowering& op, const Convolution& conv) {
  return is_plain(conv) && op.precision() == Precision::fp16 && conv.groups == 1 &&
         op.target().optimizations.has(Optimization::own_conv);
}

/// With its operands' channels last.
void attach_epilogue(Kernel& kernel, const Convolution& conv, int lanes, std::string_view scope) {
  const Order last = channels_last(4);
  Expression epilogue = conv.epilogue;
  epilogue.map_views([&](const View& view) { return view.permuted(last); });
  attach(kernel, epilogue, conv.y.permuted(last).shape, lanes, conv.y.dtype == DType::f16, scope);
}

std::vector<Candidate> own_candidates(Lowering& op, Convolution& conv) {
  const bool half = op.precision() == Precision::fp16;
  const bool tensor_cores = suits_tensor_cores(op, conv);
  if (!conv.more_inputs.empty()) {
    if (!tensor_cores) return {};
    conv.x = with_channels_last(op, conv.x, DType::f16);
    for (View& part : conv.more_inputs) part = with_channels_last(op, part, DType::f16);
    return patch_candidates(op, conv);
  }
  if (tensor_cores) {
    if (std::vector<Candidate> stems = stem_candidates(op, conv); !stems.empty()) return stems;
  }
  if (conv.weights && !conv.transposed)
    conv.x = with_channels_last(op, conv.x, half ? DType::f16 : DType::f32);
  if (tensor_cores) return interleave(patch_candidates(op, conv), split_candidates(op, conv));
  return is_plain(conv) ? depthwise_candidates(op, conv) : std::vector<Candidate>{};
}

}  // namespace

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
  if (suits_tensor_cores(op, conv) && op.target().optimizations.has(Optimization::exact_weights))
    conv.weight_parts = count_weight_parts(conv);
  Choice choice{.result = conv.y, .candidates = own_candidates(op, conv), .shortlist = kShortlist};
  const auto pairs =
      conv.transposed ? conv.x.count() * conv.outputs() : conv.y.count() * conv.inputs();
  const auto products = pairs / conv.groups * conv.taps();
  choice.flops = 2.0 * static_cast<double>(products);
  if (choice.candidates.empty()) choice.candidates.push_back(general_candidate(op, conv));
  if (op.target().specialized) {
    choice.key = tuning_key(conv, op.precision());
    choice.reference = general_candidate(op, conv);
    std::ranges::move(cudnn_candidates(op, conv), std::back_inserter(choice.candidates));
    choice.convolution = std::make_shared<const Convolution>(std::move(conv));
  }
  op.choose(std::move(choice));
}

std::optional<Choice> pair_convolutions(Lowering& op, const Choice& first, const Choice& second) {
  if (!first.convolution || !second.convolution) return std::nullopt;
  Convolution pair = *first.convolution;
  const Convolution& second_conv = *second.convolution;
  const auto takes_halves = [&](const Convolution& conv) {
    return suits_tensor_cores(op, conv) && conv.x.dtype == DType::f16 && has_aligned_pixels(conv.x);
  };
  const auto reads_first_conv = [&](const Expression::Term& term) {
    return term.view.buffer == pair.y.buffer;
  };
  if (std::ranges::any_of(second_conv.epilogue.terms, reads_first_conv)) return std::nullopt;
  if (!takes_halves(pair) || !takes_halves(second_conv) || pair.outputs() % 8 != 0 ||
      !second_conv.is_pointwise() || !second_conv.more_inputs.empty() ||
      !second_conv.x.same_as(pair.y)) {
    return std::nullopt;
  }
  pair.second_conv = second.convolution;
  Choice choice{.key = first.key + " then " + second.key,
                .result = second_conv.y,
                .candidates = patch_candidates(op, pair),
                .reference = first.reference,
                .shortlist = kShortlist,
                .flops = first.flops + second.flops};
  if (choice.candidates.empty()) return std::nullopt;
  std::ranges::copy(second.reference.kernels, std::back_inserter(choice.reference.kernels));
  return choice;
}

bool has_aligned_pixels(const View& view) {
  View whole_packs = view;
  whole_packs.shape[1] = 8;
  return whole_packs.is_vectorizable(1, 8);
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
