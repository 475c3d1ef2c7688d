#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/eager/segment.h"
#include "backends/cuda/problem.h"
#include "backends/cuda/runtime/resources.h"

namespace foveal::cuda {

class CudnnPlan;

struct CudnnCall {
  std::shared_ptr<const CudnnProblem> problem;
  std::shared_ptr<const CudnnPlan> plan;
  View workspace;
};

/// A node that runs on ONNX Runtime, between copies. Its views are dense, in the arena, and of the
/// graph's own types.
struct HostCall {
  const Node* node = nullptr;
  /// Absent where the input is constant or left out.
  std::vector<std::optional<View>> inputs;
  std::vector<std::optional<View>> outputs;
};

/// Programmatic dependent launch: when a kernel lets those after it start. Sooner hides their
/// launch and the loading of their weights, but their blocks then crowd onto whichever
/// multiprocessors have room first.
enum class LaunchTrigger : std::uint8_t {
  at_start,
  at_end,  ///< Once its blocks have ended, but before its writes are flushed.
  plain,
};

/// One launch. Exactly one of `kernel`, `cudnn`, `host` and, until it is tuned, `choice` is set.
struct Step {
  std::string name;
  std::string ops;
  Explanation explanation;
  /// The chosen candidate, if there was a choice.
  std::string variant;
  double flops = 0;

  std::optional<Kernel> kernel;
  std::optional<CudnnCall> cudnn;
  std::optional<HostCall> host;
  std::optional<Choice> choice;
  /// The choices that `choice` joins in one kernel, in case they are faster one after the other.
  std::vector<Step> apart;

  /// It is one of foveal's own operators, which may take its input for pointers.
  bool is_native = false;
  LaunchTrigger trigger = LaunchTrigger::at_start;
  /// The earlier steps that it must wait for, none implied by another.
  std::vector<int> after;
  std::shared_ptr<const Function> function;
  std::uint32_t number = 0;

  std::vector<View> reads() const;
  std::vector<View> writes() const;
  /// What runs it, and in which variant.
  std::string implementation() const;
};

/// Everything needed to run a graph on one set of input shapes. Immutable once built.
struct Plan {
  std::shared_ptr<const Graph> graph;
  /// In an order that can run. Host steps cut them into captured segments.
  std::vector<Step> steps;
  std::size_t arena_bytes = 0;
  /// The pointer table holds the graph's inputs, then its outputs. These are the outputs' views,
  /// absent for those that the eager segment makes.
  std::vector<std::optional<View>> outputs;
  /// Null if every size is known ahead.
  std::shared_ptr<const EagerSegment> eager_segment;
  std::vector<View> eager_inputs;
  std::vector<std::string> cpu_fallbacks;
  /// Its kernels are specialized and were chosen by timing.
  bool tuned = false;
};

/// Rewrites a specialized graph for its sizes, and lowers it to steps with their choices still
/// open. Touches no GPU.
Plan lower(Graph graph, ProgramResources& resources, bool specialized);

const Choice& choice_of(const Step& step);
/// The steps that stand for a choice's candidate. `cudnn` is its plan, if it uses one.
std::vector<Step> steps_for(const Step& step, const Candidate& candidate,
                            std::shared_ptr<const CudnnPlan> cudnn);

/// Replaces each choice by the steps that `answer` gives for it.
void settle(Plan& plan, const std::function<std::vector<Step>(const Step&)>& answer);
/// Settles each choice on its first candidate.
void choose_first(Plan& plan);
/// Settles each choice on the fastest candidate, from the tuning store or by timing them.
void tune(Plan& plan, const std::shared_ptr<ProgramResources>& resources);

/// Sets each loaded step's launch trigger, from the tuning store or by timing it with its first
/// reader.
void tune_launch_triggers(Plan& plan, const std::shared_ptr<ProgramResources>& resources);

/// Finds each step's dependencies, and places the arena's buffers so that no two that can be live
/// together, on any branch, overlap.
void schedule(Plan& plan, const Optimizations& enabled);

PlanReport describe(const Plan& plan);

}  // namespace foveal::cuda
