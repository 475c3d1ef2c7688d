#include "backends/cuda/plan/replay.h"

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "core/error.h"
#include "core/parallel.h"
#include "core/shape.h"

namespace foveal::cuda {

void load_steps(std::span<Step* const> steps, Toolbox& tools, bool specialised, bool trial) {
  std::mutex mutex;
  std::size_t done = 0;
  parallel_for(steps.size(), [&](std::size_t index) {
    Step& step = *steps[index];
    step.number = tools.step_number(step.name);
    if (step.kernel) step.function = tools.function(*step.kernel, specialised, trial);
    for (const View& view : step.reads()) {
      if (view.buffer->kind == Buffer::Kind::constant) tools.make_resident(*view.buffer);
    }
    if (const auto& progress = tools.options().progress; progress && specialised) {
      const std::scoped_lock lock(mutex);
      progress(trial ? "compiling candidates" : "loading kernels", ++done, steps.size());
    }
  });
}

Replay::Replay(Queue& queue, std::span<const Step> steps, const Binding& binding)
    : queue_(queue), steps_(steps), binding_(binding) {
  if (std::ranges::any_of(steps, [](const Step& step) { return step.cudnn.has_value(); })) {
    cudnn_ = borrow_cudnn(queue.tools().gpu());
  }
  const bool captures = queue.tools().target().optimizations.has(Optimization::cuda_graph);
  for (std::size_t begin = 0, end = 0; begin < steps.size(); begin = end) {
    end = begin + 1;
    while (!steps[begin].host && end < steps.size() && !steps[end].host) ++end;
    segments_.push_back(
        {begin, end, captures && !steps[begin].host ? capture(begin, end) : nullptr});
  }
}

Handle<CUgraphExec> Replay::capture(std::size_t begin, std::size_t end) {
  const Gpu& gpu = queue_.tools().gpu();
  const Handle<CUstream> stream = gpu.create_stream();
  // Relaxed, because cuDNN loads its kernels when it first launches them.
  FOVEAL_CU(cuStreamBeginCapture, stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED);
  CUgraph graph = nullptr;
  try {
    std::vector<std::vector<CUgraphNode>> last_nodes(end);
    for (std::size_t index = begin; index < end; ++index) {
      // One stream draws any graph if it is told what each launch follows.
      std::vector<CUgraphNode> nodes;
      bool early = true;
      const std::vector<int> previous{static_cast<int>(index) - 1};
      for (const int other : binding_.serial ? previous : steps_[index].after) {
        if (other < static_cast<int>(begin)) continue;
        nodes.insert(nodes.end(), last_nodes[other].begin(), last_nodes[other].end());
        early &= steps_[other].kernel && steps_[other].handover != Handover::plain;
      }
      FOVEAL_CU(cuStreamUpdateCaptureDependencies, stream.get(), nodes.data(), nullptr,
                nodes.size(), CU_STREAM_SET_CAPTURE_DEPENDENCIES);
      launch_step(steps_[index], stream.get(), early && !nodes.empty());

      CUstreamCaptureStatus status{};
      const CUgraphNode* leaves = nullptr;
      const CUgraphEdgeData* edges = nullptr;
      std::size_t count = 0;
      FOVEAL_CU(cuStreamGetCaptureInfo, stream.get(), &status, nullptr, nullptr, &leaves, &edges,
                &count);
      last_nodes[index].assign(leaves, leaves + count);
    }
    std::vector<bool> followed(end);
    for (std::size_t index = begin; index < end && !binding_.serial; ++index) {
      for (const int other : steps_[index].after) followed[other] = true;
    }
    // A capture ends only once the stream has joined every branch.
    std::vector<CUgraphNode> ends;
    for (std::size_t index = binding_.serial ? end - 1 : begin; index < end; ++index) {
      if (!followed[index])
        ends.insert(ends.end(), last_nodes[index].begin(), last_nodes[index].end());
    }
    FOVEAL_CU(cuStreamUpdateCaptureDependencies, stream.get(), ends.data(), nullptr, ends.size(),
              CU_STREAM_SET_CAPTURE_DEPENDENCIES);
  } catch (...) {
    if (driver().cuStreamEndCapture(stream.get(), &graph) == CUDA_SUCCESS) {
      gpu.own(graph, driver().cuGraphDestroy);
    }
    throw;
  }
  FOVEAL_CU(cuStreamEndCapture, stream.get(), &graph);
  const Handle<CUgraph> owned = gpu.own(graph, driver().cuGraphDestroy);
  CUgraphExec executable = nullptr;
  FOVEAL_CU(cuGraphInstantiateWithFlags, &executable, graph, 0);
  return gpu.own(executable, driver().cuGraphExecDestroy);
}

void Replay::launch_step(const Step& step, CUstream stream, bool early) {
  if (step.kernel) {
    queue_.launch(*step.kernel, *step.function,
                  {stream, binding_.arena, binding_.table, step.number, early,
                   step.handover == Handover::at_start});
  } else if (step.cudnn) {
    step.cudnn->plan->launch(*cudnn_, *step.cudnn->problem, binding_.arena,
                             address_in(step.cudnn->workspace, binding_.arena), stream);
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
    if (segment.captured) {
      FOVEAL_CU(cuGraphLaunch, segment.captured.get(), queue_.stream());
      continue;
    }
    for (std::size_t index = segment.begin; index < segment.end; ++index) {
      launch_step(steps_[index], queue_.stream(),
                  index > segment.begin && steps_[index - 1].handover != Handover::plain);
    }
  }
}

double Replay::time(int repeats) {
  std::vector<Handle<CUevent>> marks(repeats + 1);
  for (Handle<CUevent>& mark : marks) mark = queue_.tools().gpu().create_event(true);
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
