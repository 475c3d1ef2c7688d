#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "foveal/engine.h"
#include "foveal/plan.h"

#pragma GCC visibility push(default)

namespace foveal {

/// The size of the inputs to plan, time or verify. What is unset comes from the profile.
struct InputSizes {
  /// By input name, where "" stands for a model's only input.
  std::map<std::string, Shape> shapes{};
  /// The number of rows.
  std::optional<std::int64_t> batch{};
};

struct InspectOptions {
  InputSizes sizes{};
  /// A built-in recipe's name or a TOML file, to be completed from the model.
  std::string recipe{};
  bool with_plan = true;
};

struct Inspection {
  std::string model;
  /// "onnx", "foveal" or "tensorrt".
  std::string format;
  /// Of the foveal or TensorRT that wrote the file. Empty if that is not known.
  std::string version;
  std::map<std::string, std::string> metadata;
  /// The command that builds a TensorRT plan's engine from ONNX. Such a plan fills nothing below.
  std::string rebuild_command;

  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// The caller's options over the engine file's.
  Options options;
  /// The recipe that a Predictor would use, as TOML that marks what is known and what is assumed.
  std::string recipe;
  /// Why there is none.
  std::string recipe_error;
  /// The class names that an engine file carries.
  std::vector<std::string> labels;
  /// The number of tuning entries for each GPU and set of libraries.
  std::map<std::string, std::size_t> tuned_for;

  /// The plan on this GPU, or without one the plan that a GPU would start from.
  std::optional<PlanReport> plan;
  std::string plan_device;
  std::map<std::string, Shape> plan_shapes;
  /// Why there is no plan.
  std::string plan_error;
};

/// Reads an ONNX file, an engine file or a TensorRT plan, and builds nothing. A size that nothing
/// settles is taken as 640.
Inspection inspect(const std::string& model, const InspectOptions& inspect_options = {},
                   const Options& options = {});

/// What `foveal inspect --json` prints.
std::string to_json(const Inspection& inspection);

}  // namespace foveal

#pragma GCC visibility pop
