#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "command.h"
#include "foveal/engine.h"

namespace foveal::cli {

/// What `build`, `bench` and `inspect` share: a model, its options, and the shapes to use.
struct EngineFlags {
  std::string model;
  Options options;
  std::map<std::string, Shape> shapes;
  std::optional<std::int64_t> batch;

  void declare_shapes(Flags& flags);
  /// MODEL and the options, in foveal's spellings and trtexec's. `output` takes --saveEngine.
  void declare_with_trtexec(Flags& flags, std::filesystem::path& output);
  /// After parsing: applies what trtexec's spellings imply, and checks that they agree.
  void settle();

  /// Each input's shape: from --shapes, else the profile's, at the batch from --batch, else the
  /// profile's, else the largest. A size that is still open is `assumed`, or else an error.
  std::vector<Shape> input_shapes(const Engine& engine,
                                  std::optional<std::int64_t> assumed = {}) const;

 private:
  bool from_trtexec_onnx_ = false;
  bool fp16_ = false;
  bool no_tf32_ = false;
};

/// Reads "NAME=FILE.npy" arguments. A bare file goes to the first input that has none yet.
TensorMap read_inputs(const Engine& engine, const std::vector<std::string>& arguments);

/// Refuses, before a long build, a path that an engine file cannot or must not be written to.
void check_output(const std::filesystem::path& path);

}  // namespace foveal::cli
