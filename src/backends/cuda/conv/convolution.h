#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/expression.h"
#include "backends/cuda/problem.h"

namespace foveal::cuda {

/// Constant weights, read only if a kernel that wants them is run.
struct Weights {
  /// With `tag`, identifies them.
  Tensor source;
  std::string tag;
  /// Float32 [outputs, inputs a group, window...].
  std::function<Tensor()> load;
};

/// A convolution with two or three spatial axes, or a matrix product in that form.
struct Convolution final : Problem {
  /// [batch, channels, space...].
  View x;
  View y;
  /// For a 1x1 window: tensors whose channels follow those of x.
  std::vector<View> more_inputs;
  /// One of the two, the second as [outputs, inputs a group, window...].
  std::optional<Weights> weights;
  std::optional<View> variable_weights;
  std::optional<Tensor> bias;
  /// Starts with its anchor. Its operands have y's shape, unless they are repeated.
  Expression epilogue;

  Shape window{1, 1};
  Shape strides{1, 1};
  Shape dilations{1, 1};
  Shape pads_before{0, 0};
  Shape pads_after{0, 0};
  std::int64_t groups = 1;
  /// Then the weights are [inputs, outputs a group, window...].
  bool transposed = false;
  Precision precision = Precision::fp16;
  /// Tensor cores take each weight as the sum of this many halves.
  int weight_parts = 1;
  /// x has this many channels for each of the layer's own. See split_factors().
  int input_parts = 1;
  /// Set if x holds quantized numbers. Tensor cores then multiply in 8 bits, and take the weights
  /// as multiples of `weight_scales`, which has one for each output.
  std::optional<QuantParams> quantized;
  std::vector<float> weight_scales;
  /// A convolution of y that runs in the same kernel, so that y itself is never stored.
  std::shared_ptr<const Convolution> second_conv;

  std::string key() const override;
  const View& result() const override { return second_conv ? second_conv->y : y; }
  double flops() const override;
  Candidate reference(Lowering& op) const override;
  bool quantizes() const override;
  std::shared_ptr<const Problem> joined_with(const Problem& next) const override;

  std::int64_t inputs() const;
  std::int64_t outputs() const { return y.shape[1]; }
  std::int64_t taps() const;
  /// The products that tensor cores make of each input channel.
  std::int64_t weight_taps() const { return taps() * weight_parts; }
  /// The channels of x that one tensor-core instruction sums: 32 bytes of them.
  int step() const { return quantized ? 32 : 16; }
  /// Each result comes from the pixel at its own place.
  bool is_pointwise() const;
  /// Of the result, over the whole batch.
  std::int64_t pixels() const { return y.count() / outputs(); }
};

/// Appends the fused nodes, and gives every operand that is not repeated the result's shape.
void complete_epilogue(Expression& epilogue, const Lowering& op);

/// Brings the input into the layout that the fast kernels want, and solves the problem.
void run_convolution(Lowering& op, Convolution conv);

// What the families share.

/// Any one convolution, in fp32 arithmetic.
Candidate general_candidate(Lowering& op, const Convolution& conv);

/// It has two spatial axes and constant weights, and is not transposed.
bool is_plain(const Convolution& conv);
/// It is plain and has no groups, and foveal's own kernels may multiply it in fp16.
bool suits_tensor_cores(const Convolution& conv, const Target& target);
/// Besides, it is a network's first layer: a few input channels, in any layout.
bool is_stem(const Convolution& conv, const Target& target);
/// It is plain, with one channel a group and at most 81 taps.
bool is_depthwise(const Convolution& conv);

/// Every pixel's channels are adjacent and start on 16 bytes.
bool has_aligned_pixels(const View& view);
/// Scratch with its channels last. In a type of 1 or 2 bytes, its pixels are also aligned.
View pixel_scratch(Lowering& op, DType dtype, const Shape& shape);

/// fp16 would round some of these weights, and two halves can hold each of them.
bool gains_from_two_halves(const Tensor& weights);

/// Turns a layer in fp32 into one in fp16 with three times the inputs, which is nearly as exact.
/// It leaves a layer alone that foveal's own tensor-core kernels cannot run.
void split_factors(Lowering& op, Convolution& conv);

/// Each `run` of weights as [high, low] or, for 3 parts, [high, low, high], in one flat tensor. The
/// high part is what fp16 holds of a weight, and the low part is the rest.
Tensor in_parts(const Tensor& weights, std::int64_t run, int parts);

/// What Weights::load() gives, in units of each output's scale.
Tensor weight_steps(const Tensor& weights, const std::vector<float>& scales, DType dtype);
/// Of a quantized layer's weights.
inline DType weight_type(const QuantParams& input) {
  return input.dtype == DType::f8 ? DType::f8 : DType::i8;
}

/// Constant weights rearranged by `pack`, which gets Weights::load()'s elements and a zeroed
/// result.
View packed_weights(Lowering& op, const Convolution& conv, const std::string& layout, DType dtype,
                    std::int64_t count, std::function<void(const float*, float*)> pack);
/// The same in fp16 or in 8 bits, from elements that are [outputs, inputs, weight parts,
/// window...].
View tensor_core_weights(Lowering& op, const Convolution& conv, const std::string& layout,
                         std::int64_t count, std::function<void(const float*, float*)> pack);
/// The same as [slice][step][part][tap][2][column][16 bytes], for `slices` tiles of `width` outputs
/// and `depth` inputs. If the layer `follows` another in registers, its inputs come in the order of
/// that one's columns.
View weights_in_planes(Lowering& op, const Convolution& conv, int width, int slices, int depth,
                       bool follows = false);
/// The weights with their second axis innermost.
View channels_last_weights(Lowering& op, const Convolution& conv, DType dtype);
/// `count` floats: the bias, or zeros where there is none.
View padded_bias(Lowering& op, const Convolution& conv, std::int64_t count);

/// Adds what conv/sums.cuh needs for `count` columns, which is the bias unless it is quantized.
void attach_sums(Lowering& op, Kernel& kernel, const Convolution& conv, std::int64_t count);
/// The bytes of conv/sums.cuh's table for one column.
inline std::int64_t table_bytes(const Convolution& conv) { return conv.quantized ? 8 : 4; }

/// A kernel with what conv/store.cuh needs: `x` and `y` with their channels last, the window's
/// constants, and the epilogue for packs of `lanes`. With a second convolution, `y` and the
/// epilogue are its.
Kernel convolution_kernel(std::string_view file, std::string_view function, const Convolution& conv,
                          int lanes);

/// The channel that tensor-core column `column` of a tile `width` wide computes. The order gives
/// each thread neighbouring channels, so that it stores them straight from its registers.
int channel_of_column(int column, int width);

}  // namespace foveal::cuda
