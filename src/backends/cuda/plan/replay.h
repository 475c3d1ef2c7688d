#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/cuda/cudnn.h"
#include "backends/cuda/plan/plan.h"
#include "backends/cuda/runtime/queue.h"

namespace foveal::cuda {

/// Loads each step's kernel and uploads its constants, in parallel. A `trial` stores no kernel.
void load_steps(std::span<Step* const> steps, ProgramResources& resources, bool specialized,
                bool trial);

/// Loaded steps bound to an arena and a pointer table, and built into CUDA graphs node by node. A
/// step that a graph cannot hold runs between two of them. In a caller's capture, the nodes go into
/// the caller's graph instead. Used inside a Queue::Scope; the steps outlive it.
class Replay {
 public:
  struct Binding {
    /// For host steps.
    const Graph* graph = nullptr;
    std::byte* arena = nullptr;
    const void* table = nullptr;
    /// Each step waits for the one before it, whatever Step::after says.
    bool serial = false;
  };

  Replay(Queue& queue, std::span<const Step> steps, const Binding& binding);

  void launch();
  /// The median time of a launch on the GPU, in milliseconds.
  double time(int repeats);

 private:
  struct Segment {
    std::size_t begin;
    std::size_t end;
    /// Otherwise its steps are launched one by one.
    bool is_graph;
    Handle<CUgraphExec> executable;
  };

  /// Null if cuDNN's launch cannot be put in a graph.
  Handle<CUgraph> graph_of(const CudnnCall& call) const;
  /// Adds the segment's steps after `roots`, and returns the nodes that nothing follows.
  std::vector<CUgraphNode> add_nodes(const Segment& segment, CUgraph graph,
                                     const std::vector<CUgraphNode>& roots);
  LaunchSite site_of(const Step& step, bool early) const;
  void launch_cudnn(const CudnnCall& call, CUstream stream) const;
  void launch_step(const Step& step, bool early);
  void run_on_host(const HostCall& call);

  Queue& queue_;
  std::span<const Step> steps_;
  Binding binding_;
  std::shared_ptr<CudnnHandle> cudnn_;
  /// By step: cuDNN's launch as a graph, if it has one.
  std::vector<Handle<CUgraph>> cudnn_graphs_;
  std::vector<Segment> segments_;
};

}  // namespace foveal::cuda
