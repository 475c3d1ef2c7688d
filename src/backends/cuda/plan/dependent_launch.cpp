#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "backends/cuda/plan/trial.h"
#include "core/convert.h"
#include "core/hash.h"
#include "core/log.h"

namespace foveal::cuda {
namespace {

/// Timing two kernels alone misses some of what an early start hides in a longer chain.
constexpr double kLeastGainMs = 0.0002;

/// Null if no later step reads what this one writes.
const Step* first_reader(const std::vector<Step>& steps, std::size_t writer) {
  const std::vector<View> written = steps[writer].writes();
  for (std::size_t index = writer + 1; index < steps.size(); ++index) {
    for (const View& view : steps[index].reads()) {
      const auto overlaps = [&](const View& other) { return view.may_overlap(other); };
      if (std::ranges::any_of(written, overlaps)) return &steps[index];
    }
  }
  return nullptr;
}

/// A pair is timed apart from its plan, on zeros. Any float is valid input. Integers may be
/// indices, counts or pointers that a kernel trusts because an earlier one wrote them, as TopK's
/// merge does.
bool can_run_alone(const Step& step) {
  const auto is_any_value_safe = [](const View& view) {
    return is_float(view.dtype) || view.buffer->kind == Buffer::Kind::constant;
  };
  return step.kernel && !step.is_native && std::ranges::all_of(step.reads(), is_any_value_safe) &&
         std::ranges::all_of(step.writes(), is_any_value_safe);
}

/// A digit for each step.
std::string time_all(const std::vector<Step>& steps,
                     const std::shared_ptr<ProgramResources>& resources) {
  const std::shared_ptr<void> turn = resources->store().take_turn_to_time();
  Queue queue(resources);
  const Queue::Scope scope(queue);
  std::string digits(steps.size(), '0');
  std::map<std::string, char> known;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const Step* reader = first_reader(steps, index);
    if (reader == nullptr || !can_run_alone(steps[index]) || !can_run_alone(*reader)) continue;
    // Repeated blocks of a network have the same kernels.
    char& digit = known[steps[index].function->store_key + reader->function->store_key];
    if (digit == 0) {
      std::array<double, 3> times = time_launch_triggers(queue, steps[index], *reader);
      log(LogLevel::debug, "{} and its reader take {::.4f} ms", steps[index].name, times);
      times[0] -= kLeastGainMs;
      digit = static_cast<char>('0' + (std::ranges::min_element(times) - times.begin()));
    }
    digits[index] = digit;
  }
  return digits;
}

}  // namespace

void tune_launch_triggers(Plan& plan, const std::shared_ptr<ProgramResources>& resources) {
  const Target& target = resources->target();
  if (target.sm < 90 || !target.optimizations.has(Optimization::early_launch)) return;
  std::string kernels;
  for (const Step& step : plan.steps) kernels += step.function ? step.function->store_key : "-";
  const std::string key = "triggers-" + content_hash(kernels);
  std::optional<std::string> digits = resources->store().find(key);
  if (!digits || digits->size() != plan.steps.size() ||
      digits->find_first_not_of("012") != std::string::npos) {
    if (resources->options().frozen) return;
    digits = time_all(plan.steps, resources);
    resources->store().put(key, *digits);
  }
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    plan.steps[index].trigger = static_cast<LaunchTrigger>((*digits)[index] - '0');
  }
}

}  // namespace foveal::cuda
