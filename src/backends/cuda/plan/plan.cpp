#include "backends/cuda/plan/plan.h"

#include <algorithm>
#include <set>

#include "backends/cuda/cudnn.h"
#include "core/error.h"

namespace foveal::cuda {
namespace {

std::vector<View> views_of(const Step& step, bool written) {
  std::vector<View> views;
  if (step.kernel) {
    for (const Kernel::Operand& operand : step.kernel->operands()) {
      if (operand.written == written) views.push_back(operand.view);
    }
  } else if (step.cudnn) {
    views = written ? std::vector{step.cudnn->problem->y, step.cudnn->workspace}
                    : step.cudnn->problem->reads();
  } else if (step.host) {
    for (const auto& view : written ? step.host->outputs : step.host->inputs) {
      if (view) views.push_back(*view);
    }
  }
  return views;
}

std::size_t distinct_bytes(const View& view) {
  std::size_t bytes = size_of(view.dtype);
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.strides[axis] != 0) bytes *= view.shape[axis];
  }
  return bytes;
}

}  // namespace

std::vector<View> Step::reads() const { return views_of(*this, false); }

std::vector<View> Step::writes() const { return views_of(*this, true); }

std::string Step::implementation() const {
  const std::string runner = kernel  ? std::string(kernel->function())
                             : cudnn ? cudnn->plan->name()
                                     : "ONNX Runtime";
  return variant.empty() ? runner : runner + " " + variant;
}

const Choice& choice_of(const Step& step) {
  if (!step.choice) fail<Error>("step \"{}\" has no choice to make", step.name);
  return *step.choice;
}

std::vector<Step> steps_for(const Step& step, const Candidate& candidate,
                            std::shared_ptr<const CudnnPlan> cudnn) {
  const Step blank{.name = step.name,
                   .ops = step.ops,
                   .explanation = step.explanation,
                   .variant = candidate.name};
  std::vector<Step> steps;
  if (cudnn) {
    const auto bytes = static_cast<std::int64_t>(cudnn->workspace_bytes());
    steps.emplace_back(blank).cudnn =
        CudnnCall{candidate.cudnn, std::move(cudnn),
                  View::over(std::make_shared<Buffer>(), DType::u8, {bytes}, {0})};
  }
  for (const Kernel& kernel : candidate.kernels) steps.emplace_back(blank).kernel = kernel;
  steps.front().flops = step.flops;
  return steps;
}

void settle(Plan& plan, const std::function<std::vector<Step>(const Step&)>& answer) {
  std::vector<Step> settled;
  for (const Step& step : plan.steps) {
    std::ranges::move(step.choice ? answer(step) : std::vector{step}, std::back_inserter(settled));
  }
  plan.steps = std::move(settled);
}

void choose_first(Plan& plan) {
  settle(plan, [](const Step& step) {
    return steps_for(step, choice_of(step).candidates.front(), nullptr);
  });
}

PlanReport describe(const Plan& plan) {
  PlanReport report{.cpu_fallbacks = plan.cpu_fallbacks, .activation_bytes = plan.arena_bytes};
  std::set<const Buffer*> weights;
  for (const Step& step : plan.steps) {
    StepReport& row =
        report.steps.emplace_back(StepReport{.name = step.name,
                                             .ops = step.ops,
                                             .segment = step.host ? "host" : "captured",
                                             .precision = step.explanation.precision,
                                             .reason = step.explanation.reason,
                                             .flops = step.flops});
    row.implementation = step.implementation();
    for (const View& view : step.writes()) row.bytes += distinct_bytes(view);
    for (const View& view : step.reads()) {
      row.bytes += distinct_bytes(view);
      if (view.buffer->kind == Buffer::Kind::constant && weights.insert(view.buffer.get()).second) {
        report.weight_bytes += view.buffer->bytes;
      }
    }
  }
  if (plan.eager_segment) describe(*plan.eager_segment, report);
  return report;
}

}  // namespace foveal::cuda
