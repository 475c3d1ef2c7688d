#pragma once

#include <cstdint>
#include <string_view>

#include "core/optimizations.h"
#include "graph/graph.h"

namespace foveal {

/// When a pass runs, in this order. None of them knows the inputs' sizes.
enum class PassStage : std::uint8_t {
  /// In simplify(): constants fold into the layers beside them.
  fold,
  /// In simplify(): subgraphs become single ONNX operators.
  fuse,
  /// The rest are only for a GPU. Subgraphs become single layers, which may be native operators.
  gpu_fuse,
  /// Layers side by side become one.
  gpu_merge,
  /// Scales move to where fp16 does not round them.
  gpu_rescale,
};

/// A rewrite that a graph runs correctly without.
struct Pass {
  /// The passes of a stage run in the order of their names.
  std::string_view name;
  PassStage stage;
  void (*run)(Graph& graph);
  /// Its switch for `--disable`, which passes may share. Without one it always runs.
  std::string_view option;
  bool only_in_fp16 = false;
};

/// Registers a pass and its switch when the library loads: `const RegisterPass kName({...});`.
struct RegisterPass {
  explicit RegisterPass(const Pass& pass) noexcept;
};

void run_passes(PassStage stage, Graph& graph, const Optimizations& enabled, bool fp16 = false);

}  // namespace foveal
