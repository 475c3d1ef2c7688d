#pragma once

#include <vector>

#include "backends/cuda/eager/frame.h"

namespace foveal::cuda {

/// Runs a node whose inputs are in the frame: on the host if it is arithmetic on shapes, else on
/// the GPU, else on ONNX Runtime. If its size depends on the data, its output comes in
/// Frame::resume().
void run_node(Frame& frame, int node);

/// Runs elementwise nodes, of which only the last one's output is needed, as one kernel.
/// `inputs` are the values that they read and do not make.
void run_chain(Frame& frame, const std::vector<int>& nodes, const std::vector<ValueId>& inputs);

/// Stacks what a Loop's trips made along a new first axis. There is at least one.
Datum stack(Frame& frame, int loop, const std::vector<Datum>& trips);

}  // namespace foveal::cuda
