#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/backend.h"

namespace foveal::cpu {

/// ONNX Runtime for ONNX's operators, and the host drivers of foveal's own.
std::shared_ptr<Backend> make_backend(const Options& options);

/// An Evaluator. Sessions are kept in a bounded cache, so that running a node again is cheap.
std::vector<Tensor> evaluate(const Node& node, std::span<const Tensor* const> inputs);

/// The version and path of the newest ONNX Runtime in sight, which it loads. Throws DeviceError.
std::string runtime_summary();

}  // namespace foveal::cpu
