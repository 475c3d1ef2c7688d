#include <algorithm>

#include "backends/cuda/conv/convolution.h"
#include "backends/cuda/cudnn.h"
#include "backends/cuda/gemm/gemm.h"
#include "core/convert.h"
#include "core/shape.h"
#include "core/tolerances.h"

namespace foveal::cuda {
namespace {

using Kind = Expression::Term::Kind;
using Pointwise = CudnnProblem::Pointwise;

bool is_external(const View& view) { return view.buffer->kind == Buffer::Kind::external; }

Shape per_channel(const Convolution& conv) {
  Shape shape(conv.y.rank(), 1);
  shape[1] = conv.outputs();
  return shape;
}

/// The term as a constant for each channel, if it is one.
std::optional<View> as_scales(Lowering& op, const Convolution& conv, const Expression::Term& term) {
  const Shape shape = per_channel(conv);
  if (term.kind == Kind::literal) {
    return op.upload(
        make_tensor(std::vector(conv.outputs(), static_cast<float>(term.number)), shape));
  }
  if (term.kind != Kind::operand || term.view.buffer->kind != Buffer::Kind::constant ||
      term.view.dtype != DType::f32) {
    return std::nullopt;
  }
  const View scales{term.view.buffer, DType::f32, shape, row_major_strides(shape)};
  View spread = term.view;
  spread.strides.assign(shape.size(), 0);
  spread.strides[1] = 1;
  spread.offset = 0;
  return term.view.same_as(spread) ? std::optional(scales) : std::nullopt;
}

/// The epilogue as cuDNN's operations, if it is a plain chain of the ones that cuDNN fuses well.
std::optional<std::vector<Pointwise>> as_pointwise(Lowering& op, const Convolution& conv) {
  const std::vector<Expression::Term>& terms = conv.epilogue.terms;
  std::vector<Pointwise> chain;
  for (const Expression::Term* term = &terms.back(); term->kind != Kind::anchor;) {
    if (term->kind != Kind::call) return std::nullopt;
    const Expression::Term* from = &terms[term->arguments[0]];
    if (term->op == "Add") {
      const Expression::Term* other = &terms[term->arguments[1]];
      if (from->kind == Kind::operand) std::swap(from, other);
      const View& view = other->view;
      if (other->kind != Kind::operand || view.dtype != conv.y.dtype || is_external(view) ||
          view.strides[1] != 1 || std::ranges::min(view.strides) <= 0) {
        return std::nullopt;
      }
      chain.push_back({Pointwise::Kind::add, view});
    } else if (term->op == "Mul") {
      const std::optional<View> scales = as_scales(op, conv, terms[term->arguments[1]]);
      if (!scales) return std::nullopt;
      chain.push_back({Pointwise::Kind::multiply, scales});
    } else if (term->op == "Relu") {
      chain.push_back({Pointwise::Kind::relu});
    } else if (term->op == "Sigmoid") {
      chain.push_back({Pointwise::Kind::sigmoid});
    } else if (term->op == "SiLU") {
      chain.push_back({Pointwise::Kind::silu});
    } else {
      return std::nullopt;
    }
    term = from;
  }
  std::ranges::reverse(chain);
  return chain;
}

/// cuDNN's plans take long to build. On Hopper it was not seen to beat foveal's own tensor-core or
/// depthwise kernels, and elsewhere only on large layers.
bool is_likely_to_win(const Convolution& conv, const Target& target) {
  constexpr double kLargeFlops = 2e9;
  if (is_depthwise(conv)) return false;
  if (!suits_tensor_cores(conv, target) && !suits_gemm(conv, target)) return true;
  return !target.uses_hopper() && conv.inputs() >= 128 && conv.flops() >= kLargeFlops;
}

/// cuDNN alone, and then a kernel for the bias and the epilogue.
Candidate unfused_candidate(Lowering& op, const Convolution& conv, CudnnProblem problem) {
  problem.y = op.scratch(conv.x.dtype, conv.y.shape, channels_last(conv.y.rank()));
  Expression rest;
  const int sum = rest.add_operand(problem.y);
  const int bias =
      rest.add_operand(op.reshape(padded_bias(op, conv, conv.outputs()), per_channel(conv)));
  rest.add_call("Add", {sum, bias}, DType::f32);
  rest.then(conv.epilogue);
  if (problem.y.dtype == DType::f16 && conv.y.dtype == DType::f16) {
    // The epilogue could hide that a sum overflowed. A result that overflows is reported.
    const int result = static_cast<int>(rest.terms.size()) - 1;
    const int yes = rest.add_number(1);
    const int overflowed = rest.add_call("IsInf", {sum, yes, yes}, DType::boolean);
    rest.add_call("Where", {overflowed, rest.add_number(2 * kLargestHalf), result}, DType::f32);
  }
  return {"unfused",
          {elementwise_kernel(rest, conv.y, op.target())},
          std::make_shared<const CudnnProblem>(std::move(problem))};
}

std::vector<Candidate> cudnn_candidates(Lowering& op, const Convolution& conv) {
  if (!op.target().specialized || conv.second_conv) return {};
  const DType dtype = conv.precision == Precision::fp16 ? DType::f16 : DType::f32;
  if (!op.target().optimizations.has(Optimization::cudnn) || !conv.weights || conv.transposed ||
      is_external(conv.x) || conv.x.dtype != dtype || conv.x.strides[1] != 1 ||
      conv.x.count() == 0 || conv.weight_parts > 1 || conv.input_parts > 1 ||
      !conv.more_inputs.empty() || conv.epilogue.has_repeated_operand()) {
    return {};
  }
  CudnnProblem problem{conv.x,          channels_last_weights(op, conv, dtype),
                       conv.y,          conv.pads_before,
                       conv.pads_after, conv.strides,
                       conv.dilations,  conv.precision};

  std::vector<Candidate> candidates;
  std::optional<std::vector<Pointwise>> chain = as_pointwise(op, conv);
  if (chain && !is_external(conv.y) && conv.y.dtype == dtype && conv.y.strides[1] == 1) {
    CudnnProblem fused = problem;
    fused.epilogue = std::move(*chain);
    if (conv.bias) {
      // cuDNN's ready-made kernels know a residual only before the bias.
      const bool residual =
          !fused.epilogue.empty() && fused.epilogue[0].kind == Pointwise::Kind::add;
      // They also want the bias in fp16, but know no activation besides ReLU.
      const bool ready_made = std::ranges::all_of(fused.epilogue, [](const Pointwise& step) {
        return step.kind == Pointwise::Kind::add || step.kind == Pointwise::Kind::relu;
      });
      fused.epilogue.insert(
          fused.epilogue.begin() + (residual ? 1 : 0),
          {Pointwise::Kind::add,
           op.reshape(op.upload(*conv.bias, ready_made ? dtype : DType::f32), per_channel(conv))});
    }
    candidates.push_back({"fused", {}, std::make_shared<const CudnnProblem>(std::move(fused))});
  }

  // A result that is stored in fp32 must not pass through fp16.
  if (dtype == DType::f32 || conv.y.dtype != DType::f32)
    candidates.push_back(unfused_candidate(op, conv, std::move(problem)));
  return with_likely(is_likely_to_win(conv, op.target()) ? 2 : 0, std::move(candidates));
}

const Family kCudnnFamily(90, cudnn_candidates);

}  // namespace
}  // namespace foveal::cuda
