#pragma once

#include <filesystem>
#include <string>

#include "command.h"
#include "foveal/inspect.h"

namespace foveal::cli {

/// What `build`, `bench`, `inspect` and `verify` share: a model, its options, and the shapes to
/// use.
struct EngineFlags {
  std::string model;
  Options options;
  InputSizes sizes;

  void declare_shapes(Flags& flags);
  /// MODEL and the options, in foveal's spellings and trtexec's. `output` takes --saveEngine.
  void declare_with_trtexec(Flags& flags, std::filesystem::path& output);
  /// After parsing: applies what trtexec's spellings imply, and checks that they agree.
  void settle();

 private:
  bool from_trtexec_onnx_ = false;
  bool fp16_ = false;
  bool no_tf32_ = false;
};

}  // namespace foveal::cli
