#include "graph/pass.h"

#include <map>

namespace foveal {
namespace {

std::multimap<std::string_view, Pass>& passes_by_name() {
  static std::multimap<std::string_view, Pass> passes;
  return passes;
}

}  // namespace

RegisterPass::RegisterPass(const Pass& pass) noexcept {
  passes_by_name().emplace(pass.name, pass);
  if (!pass.option.empty()) register_optimization(pass.option);
}

void run_passes(PassStage stage, Graph& graph, const Optimizations& enabled, bool fp16) {
  for (const auto& [name, pass] : passes_by_name()) {
    if (pass.stage == stage && enabled.has(pass.option) && (fp16 || !pass.only_in_fp16))
      pass.run(graph);
  }
}

}  // namespace foveal
