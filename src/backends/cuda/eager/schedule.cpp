#include "backends/cuda/eager/schedule.h"

#include <algorithm>
#include <numeric>

#include "backends/cuda/fusion.h"
#include "core/error.h"
#include "graph/ops/op_info.h"

namespace foveal::cuda {
namespace {

std::vector<ValueId> inputs_of(const Graph& graph, const std::vector<int>& nodes) {
  std::vector<ValueId> inputs;
  std::vector<ValueId> seen{kNoValue};
  for (const int index : nodes) {
    const Node& node = graph.nodes[index];
    for (const std::vector<ValueId>* ids : {&node.inputs, &node.captures}) {
      for (const ValueId id : *ids) {
        if (std::ranges::count(seen, id) > 0) continue;
        inputs.push_back(id);
        seen.push_back(id);
      }
    }
    seen.insert(seen.end(), node.outputs.begin(), node.outputs.end());
  }
  return inputs;
}

void assign_rounds(const Graph& graph, std::vector<EagerStep>& steps) {
  std::vector<int> ready(graph.values.size());
  for (EagerStep& step : steps) {
    for (const ValueId id : step.inputs) step.round = std::max(step.round, ready[id]);
    const Node& node = graph.nodes[step.nodes.back()];
    for (const ValueId id : node.outputs) {
      if (id != kNoValue) ready[id] = step.round + (op_info(node).is_sized_by_data ? 1 : 0);
    }
  }
}

void mark_last_uses(const Graph& graph, std::span<const ValueId> results,
                    std::vector<EagerStep>& steps) {
  std::vector<bool> needed(graph.values.size());
  for (const ValueId id : results) needed[id] = true;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    const auto touch = [&](ValueId id) {
      if (id == kNoValue || needed[id] || graph[id].constant) return;
      needed[id] = true;
      step->last_uses.push_back(id);
    };
    std::ranges::for_each(step->inputs, touch);
    std::ranges::for_each(graph.nodes[step->nodes.back()].outputs, touch);
  }
}

}  // namespace

std::vector<EagerStep> schedule(const EagerSegment& eager_segment, const Options& options) {
  const Graph& graph = *eager_segment.graph;
  // An epilogue must have its anchor's shape, which is not known yet.
  std::vector<std::string> disabled = options.disable;
  disabled.emplace_back("fuse-epilogue");
  // Two unknown sizes are nearly always equal, and fusing is correct even where they are not.
  const auto same_shape = [&](ValueId a, ValueId b) {
    return !graph[a].shape || !graph[b].shape || graph[a].shape == graph[b].shape;
  };

  std::vector<EagerStep> steps;
  for (Group& group : fuse(
           graph, Uses(graph), eager_segment.nodes, Optimizations(disabled),
           [](int /*node*/) { return false; }, same_shape)) {
    EagerStep& step = steps.emplace_back();
    step.nodes = group.anchor >= 0 ? std::vector{group.anchor} : std::move(group.chain);
    step.inputs = inputs_of(graph, step.nodes);
  }
  assign_rounds(graph, steps);
  std::ranges::stable_sort(steps, {}, &EagerStep::round);
  mark_last_uses(graph, eager_segment.outputs, steps);
  return steps;
}

EagerSegment whole_of(const Graph& subgraph, const Options& options) {
  EagerSegment eager_segment{.graph = std::make_shared<Graph>(subgraph),
                             .precisions = plan_precision(subgraph, options),
                             .options = options,
                             .nodes = std::vector<int>(subgraph.nodes.size()),
                             .inputs = subgraph.inputs,
                             .outputs = subgraph.outputs};
  std::iota(eager_segment.nodes.begin(), eager_segment.nodes.end(), 0);
  eager_segment.inputs.insert(eager_segment.inputs.end(), subgraph.captures.begin(),
                              subgraph.captures.end());
  return eager_segment;
}

void describe(const EagerSegment& eager_segment, PlanReport& report) {
  const Graph& graph = *eager_segment.graph;
  for (const EagerStep& step : schedule(eager_segment, {})) {
    const Node& node = graph.nodes[step.nodes[0]];
    const Explanation why =
        eager_segment.precisions.explain(graph, step.nodes[0], step.nodes.back());
    StepReport entry{.name = node.name,
                     .implementation = "sized at run time",
                     .segment = "eager",
                     .precision = why.precision,
                     .reason = why.reason};
    for (const int member : step.nodes) {
      entry.ops += (entry.ops.empty() ? "" : "+") + graph.nodes[member].op;
    }
    const bool branches = node.is("If") || node.is("Loop");
    try {
      if (!branches && !op_info(node).reads_only_shape) find_operator(node);
    } catch (const Unsupported& error) {
      entry.implementation = "ONNX Runtime";
      entry.segment = "host";
      report.cpu_fallbacks.push_back(fmt::format("{}: {}", node.label(), error.what()));
    }
    report.steps.push_back(std::move(entry));
    if (!branches) continue;
    for (const Graph* inner : subgraphs_of(node))
      describe(whole_of(*inner, eager_segment.options), report);
  }
}

}  // namespace foveal::cuda
