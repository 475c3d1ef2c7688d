#pragma once

#include <string>
#include <vector>

#include "foveal/options.h"

#pragma GCC visibility push(default)

/// What this machine and this build can do.
namespace foveal {

/// A GPU, a library or a folder.
struct Component {
  std::string name;
  bool found = false;
  /// Its version and place, or why it is missing and how to get it.
  std::string detail;
};

struct Checkup {
  std::vector<Component> components;
  /// Nothing runs without it.
  bool has_onnx_runtime = false;
  /// The GPU that the options lead to, named as a Device is.
  Component gpu;
};

/// Never throws for what is missing.
Checkup doctor(Options options);

struct GpuOperator {
  std::string name;
  /// The cases that are left to the CPU.
  std::string limits;
};

/// The ONNX operators and plugins that run on a GPU.
std::vector<GpuOperator> gpu_operators();

}  // namespace foveal

#pragma GCC visibility pop
