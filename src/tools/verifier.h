#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "foveal/engine.h"
#include "graph/graph.h"

namespace foveal {

/// How a tensor differs from its reference.
struct Difference {
  /// Relative L2 error. Infinite if there is a `problem`.
  double error = 0;
  bool agrees = true;
  /// What no number tells: another shape, a NaN, or unequal integers.
  std::string problem;
};

struct Finding {
  /// The node's name, as Options::keep_fp32 takes it.
  std::string layer;
  /// A sentence that names the layer and what is wrong there.
  std::string text;
  /// The nearest convolutions and products before it. They may have rounded its input too coarsely.
  std::vector<std::string> sources;
};

/// Compares an engine with ONNX Runtime in fp32.
class Verifier {
 public:
  explicit Verifier(Engine engine);

  const Engine& engine() const { return engine_; }
  /// The engine computes a quantized model in float, so the reference does too.
  bool is_dequantized() const { return is_dequantized_; }
  /// The largest relative error that agrees.
  double tolerance() const;

  /// The reference's outputs. A model with a fixed batch takes any multiple of it.
  TensorMap expect(const TensorMap& inputs) const;
  Difference compare(const Tensor& got, const Tensor& want) const;

  /// The layer from which on the engine's values differ from the reference's, or at which it
  /// reports an overflow. Nothing if they agree up to the last layer.
  std::optional<Finding> first_divergence(const TensorMap& inputs) const;
  /// The first layer whose values in the reference do not fit in fp16.
  std::optional<Finding> first_overflow(const TensorMap& inputs) const;

 private:
  /// The inputs of each pass that the model needs, in its order.
  std::vector<std::vector<Tensor>> passes_of(const TensorMap& inputs) const;
  std::optional<Finding> bisect(const std::vector<Tensor>& inputs) const;

  Engine engine_;
  Graph reference_;
  std::shared_ptr<Program> program_;
  Precision precision_ = Precision::fp32;
  bool is_dequantized_ = false;
};

}  // namespace foveal
