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

void run_passes(PassStage stage, Graph& graph, const PassContext& context) {
  const bool fp16 = context.options.precision.value_or(Precision::fp16) == Precision::fp16;
  for (const auto& [name, pass] : passes_by_name()) {
    if (pass.stage != stage || !context.enabled.has(pass.option) || (pass.only_in_fp16 && !fp16)) {
      continue;
    }
    if (const auto* plain = std::get_if<0>(&pass.run)) {
      (*plain)(graph);
    } else {
      std::get<1>(pass.run)(graph, context);
    }
  }
}

}  // namespace foveal
