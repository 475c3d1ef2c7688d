#pragma once

#include <cstdint>
#include <string_view>
#include <variant>

#include "core/optimizations.h"
#include "foveal/options.h"
#include "graph/graph.h"

namespace foveal {

/// When a pass runs, in this order.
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
  /// From here on the graph is specialized, and a pass gives each value that it adds a type and a
  /// shape, as Editor::add_early() does. This stage runs for every plan.
  gpu_sized,
  /// Only for a tuned plan, because these bring new kernels and weights.
  gpu_tuned,
  /// Layers become several smaller ones. The result is used only if it saves enough memory.
  gpu_split,
};

/// What a pass may know besides the graph.
struct PassContext {
  Optimizations enabled;
  /// These two are for the GPU's stages.
  Options options;
  int multiprocessors = 0;
};

/// A rewrite that a graph runs correctly without.
struct Pass {
  /// The passes of a stage run in the order of their names.
  std::string_view name;
  PassStage stage;
  std::variant<void (*)(Graph&), void (*)(Graph&, const PassContext&)> run;
  /// Its switch for `--disable`, which passes may share. Without one it always runs.
  std::string_view option;
  bool only_in_fp16 = false;
};

/// Registers a pass and its switch when the library loads: `const RegisterPass kName({...});`.
struct RegisterPass {
  explicit RegisterPass(const Pass& pass) noexcept;
};

void run_passes(PassStage stage, Graph& graph, const PassContext& context);

}  // namespace foveal
