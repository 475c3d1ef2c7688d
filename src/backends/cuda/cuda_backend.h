#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "foveal/unstable/doctor.h"

namespace foveal::cuda {

/// For GPU `options.device.index`. Throws DeviceError, saying what is missing and how to get it.
std::shared_ptr<Backend> make_backend(const Options& options);

/// Plans `graph`, already simplified, as for a Hopper GPU. Needs no GPU and no CUDA library.
PlanReport describe_offline(const Graph& graph, std::span<const Shape> input_shapes,
                            const Options& options);

/// A synchronous copy between the host and a GPU, or between GPUs.
Tensor copy_to(const Tensor& tensor, Device device);

/// What `describe` says of a component, or the Error that it throws.
Component probe(const std::string& name, const std::function<std::string()>& describe);

/// The driver, each GPU, NVRTC and cuDNN. Never throws for what is missing.
std::vector<Component> survey();

}  // namespace foveal::cuda
