#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpu/kernel.h"

namespace foveal::cuda {

class CudnnPlan;
struct Convolution;
struct CudnnProblem;

/// One way to compute a step: a cuDNN plan, if any, and then kernels.
struct Candidate {
  /// Tells it from the step's other candidates, in any process.
  std::string name;
  std::vector<Kernel> kernels;
  std::shared_ptr<const CudnnProblem> cudnn;
};

/// Ways to compute one result from the same inputs.
struct Choice {
  /// Equal for steps on which the same candidate is fastest.
  std::string key;
  View result;
  /// Likeliest first. The first uses no cuDNN, and is the one that runs where nothing is timed.
  std::vector<Candidate> candidates;
  /// Slow and plain. A candidate whose result differs from this one's is never chosen.
  Candidate reference;
  /// How many of them Effort::normal times, besides those that use cuDNN.
  std::size_t shortlist = 0;
  double flops = 0;
  /// What the candidates compute, if they are to be timed.
  std::shared_ptr<const Convolution> convolution;
};

}  // namespace foveal::cuda
