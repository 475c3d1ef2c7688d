#pragma once

#include <map>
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

/// The ONNX operators and plugins that run on a GPU, each with the cases that are left to the CPU.
std::map<std::string, std::string> gpu_operators();

}  // namespace foveal

#pragma GCC visibility pop
