#pragma once

#include <cstddef>
#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace foveal {

struct StepReport {
  /// The first node's name.
  std::string name;
  /// The operators that the step covers, such as "Conv+Sigmoid+Mul".
  std::string ops;
  /// The kernel or library plan that runs it.
  std::string implementation;
  /// "captured", "eager" or "host".
  std::string segment;
  /// What a convolution or matrix product multiplies in: "fp16", "tf32" or "fp32". For any other
  /// step, the type that its result is stored as.
  std::string precision;
  /// Why it has that precision, and what else is special about its weights or its result.
  std::string reason;
  /// The least that the step must move and compute.
  std::size_t bytes = 0;
  double flops = 0;
  /// Only in a profile.
  double milliseconds = 0;
};

struct PlanReport {
  std::vector<StepReport> steps;
  /// Each node that a GPU back end leaves to the CPU, as "<label>: <reason>".
  std::vector<std::string> cpu_fallbacks;
  std::size_t weight_bytes = 0;
  std::size_t activation_bytes = 0;
};

}  // namespace foveal

#pragma GCC visibility pop
