#include "backends/cuda/plan/replay.h"

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "core/error.h"
#include "core/log.h"
#include "core/parallel.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

Handle<CUgraph> create_graph(const Gpu& gpu) {
  CUgraph graph = nullptr;
  FOVEAL_CU(cuGraphCreate, &graph, 0);
  return gpu.own(graph, driver().cuGraphDestroy);
}

}  // namespace

void load_steps(std::span<Step* const> steps, ProgramResources& resources, bool specialized,
                bool trial) {
  std::mutex mutex;
  std::size_t done = 0;
  parallel_for(steps.size(), [&](std::size_t index) {
    Step& step = *steps[index];
    step.number = resources.step_number(step.name);
    if (step.kernel) step.function = resources.function(*step.kernel, specialized, trial);
    for (const View& view : step.reads()) {
      if (view.buffer->kind == Buffer::Kind::constant) resources.make_resident(*view.buffer);
    }
    if (const auto& progress = resources.options().progress; progress && specialized) {
      const std::scoped_lock lock(mutex);
      progress(trial ? "compiling candidates" : "loading kernels", ++done, steps.size());
    }
  });
}

Replay::Replay(Queue& queue, std::span<const Step> steps, const Binding& binding)
    : queue_(queue), steps_(steps), binding_(binding), cudnn_graphs_(steps.size()) {
  const Gpu& gpu = queue.resources().gpu();
  const bool graphs = queue.resources().target().optimizations.has(Optimization::cuda_graph);
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const std::optional<CudnnCall>& call = steps[index].cudnn;
    if (call && !cudnn_) cudnn_ = borrow_cudnn(gpu);
    if (call && graphs) cudnn_graphs_[index] = graph_of(*call);
    const bool is_node = graphs && (steps[index].kernel || cudnn_graphs_[index]);
    if (segments_.empty() || segments_.back().is_graph != is_node) {
      segments_.push_back({index, index, is_node});
    }
    ++segments_.back().end;
  }
  for (Segment& segment : segments_) {
    if (!segment.is_graph || queue.capture()) continue;
    const Handle<CUgraph> graph = create_graph(gpu);
    add_nodes(segment, graph.get(), {});
    CUgraphExec executable = nullptr;
    FOVEAL_CU(cuGraphInstantiateWithFlags, &executable, graph.get(), 0);
    segment.executable = gpu.own(executable, driver().cuGraphExecDestroy);
  }
}

Handle<CUgraph> Replay::graph_of(const CudnnCall& call) const {
  const Gpu& gpu = queue_.resources().gpu();
  Handle<CUgraph> graph = create_graph(gpu);
  if (call.plan->populate(*cudnn_, *call.problem, binding_.arena,
                          address_in(call.workspace, binding_.arena), graph.get())) {
    return graph;
  }
  try {
    return capture_privately(gpu, [&](CUstream stream) { launch_cudnn(call, stream); });
  } catch (const Unsupported& refusal) {
    // Not every engine takes a green context's stream.
    log(LogLevel::debug, "{} runs outside the graph: {}", call.plan->name(), refusal.what());
    return nullptr;
  }
}

std::vector<CUgraphNode> Replay::add_nodes(const Segment& segment, CUgraph graph,
                                           const std::vector<CUgraphNode>& roots) {
  std::vector<CUgraphNode> nodes(segment.end);
  std::vector<bool> followed(segment.end);
  for (std::size_t index = segment.begin; index < segment.end; ++index) {
    const Step& step = steps_[index];
    std::vector<CUgraphNode> after;
    bool early = true;
    const std::vector<int> previous{static_cast<int>(index) - 1};
    for (const int other : binding_.serial ? previous : step.after) {
      if (other < static_cast<int>(segment.begin)) continue;
      after.push_back(nodes[other]);
      followed[other] = true;
      early &= steps_[other].kernel && steps_[other].trigger != LaunchTrigger::plain;
    }
    if (after.empty()) {
      after = roots;
      early = false;
    }
    if (step.kernel) {
      nodes[index] =
          queue_.add_node(graph, after, *step.kernel, *step.function, site_of(step, early));
    } else {
      CUgraphNodeParams child{};
      child.type = CU_GRAPH_NODE_TYPE_GRAPH;
      child.graph.graph = cudnn_graphs_[index].get();
      FOVEAL_CU(cuGraphAddNode, &nodes[index], graph, after.data(), nullptr, after.size(), &child);
    }
  }
  std::vector<CUgraphNode> leaves;
  for (std::size_t index = segment.begin; index < segment.end; ++index) {
    if (!followed[index]) leaves.push_back(nodes[index]);
  }
  return leaves;
}

LaunchSite Replay::site_of(const Step& step, bool early) const {
  return {.stream = queue_.stream(),
          .arena = binding_.arena,
          .table = binding_.table,
          .step = step.number,
          .early = early,
          .releases_early = step.trigger == LaunchTrigger::at_start};
}

void Replay::launch_cudnn(const CudnnCall& call, CUstream stream) const {
  call.plan->launch(*cudnn_, *call.problem, binding_.arena,
                    address_in(call.workspace, binding_.arena), stream);
}

void Replay::launch_step(const Step& step, bool early) {
  if (step.kernel) {
    queue_.launch(*step.kernel, *step.function, site_of(step, early));
  } else if (step.cudnn) {
    launch_cudnn(*step.cudnn, queue_.stream());
  } else if (step.host) {
    run_on_host(*step.host);
  }
}

void Replay::run_on_host(const HostCall& call) {
  const Node& node = *call.node;
  std::vector<Tensor> downloaded(call.inputs.size());
  std::vector<const Tensor*> inputs;
  for (std::size_t index = 0; index < call.inputs.size(); ++index) {
    const std::optional<View>& view = call.inputs[index];
    inputs.push_back(view ? &downloaded[index] : binding_.graph->constant(node.inputs[index]));
    if (!view) continue;
    const Tensor& tensor = downloaded[index] = Tensor(view->dtype, view->shape);
    queue_.download(address_in(*view, binding_.arena), tensor.data(), tensor.bytes());
  }
  queue_.wait();
  const std::vector<Tensor> results = cpu::evaluate(node, inputs);
  for (std::size_t index = 0; index < call.outputs.size(); ++index) {
    const std::optional<View>& view = call.outputs[index];
    if (!view) continue;
    const Tensor& result = results.at(index);
    if (result.shape() != view->shape || result.dtype() != view->dtype) {
      fail<Unsupported>("{} gave {} {} on the CPU, where {} {} was planned", node.label(),
                        name_of(result.dtype()), shape_text(result.shape()), name_of(view->dtype),
                        shape_text(view->shape));
    }
    queue_.upload(result.data(), address_in(*view, binding_.arena), result.bytes());
  }
}

void Replay::launch() {
  for (const Segment& segment : segments_) {
    if (!segment.is_graph) {
      for (std::size_t index = segment.begin; index < segment.end; ++index) {
        launch_step(steps_[index], index > segment.begin && steps_[index - 1].kernel &&
                                       steps_[index - 1].trigger != LaunchTrigger::plain);
      }
    } else if (const std::optional<Capture>& capture = queue_.capture()) {
      capture->set_leaves(add_nodes(segment, capture->graph(), capture->leaves()));
    } else {
      FOVEAL_CU(cuGraphLaunch, segment.executable.get(), queue_.stream());
    }
  }
}

double Replay::time(int repeats) {
  std::vector<Handle<CUevent>> marks(repeats + 1);
  for (Handle<CUevent>& mark : marks) mark = queue_.resources().gpu().create_event(true);
  // The first launch warms up, and keeps the GPU busy while the host queues the next.
  for (const Handle<CUevent>& mark : marks) {
    launch();
    FOVEAL_CU(cuEventRecord, mark.get(), queue_.stream());
  }
  FOVEAL_CU(cuEventSynchronize, marks.back().get());
  std::vector<float> times(repeats);
  for (int index = 0; index < repeats; ++index) {
    FOVEAL_CU(cuEventElapsedTime, &times[index], marks[index].get(), marks[index + 1].get());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace foveal::cuda
