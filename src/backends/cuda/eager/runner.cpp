// Runs an eager segment's steps, and the subgraphs of its If and Loop nodes.
#include <algorithm>
#include <list>
#include <map>

#include "backends/cuda/eager/frame.h"
#include "backends/cuda/eager/immediate.h"
#include "backends/cuda/eager/schedule.h"
#include "backends/cuda/eager/segment.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/limits.h"
#include "core/scope_exit.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

using Data = std::vector<Datum>;

/// An eager segment or a subgraph, ready to run.
class Interpreter {
 public:
  Interpreter(Workspace& workspace, const EagerSegment& eager_segment)
      : frame_(workspace, *eager_segment.graph, eager_segment.precisions),
        steps_(schedule(eager_segment, workspace.queue().resources().options())),
        inputs_(eager_segment.inputs),
        outputs_(eager_segment.outputs) {}

  Data run(Data inputs) {
    if (inputs.size() != inputs_.size()) {
      fail("a subgraph takes {} values and is given {}", inputs_.size(), inputs.size());
    }
    const ScopeExit clear([this] { frame_.clear(); });
    for (std::size_t i = 0; i < inputs.size(); ++i) frame_.set(inputs_[i], std::move(inputs[i]));
    int round = 0;
    for (const EagerStep& step : steps_) {
      if (std::exchange(round, step.round) != step.round) frame_.resume();
      run_step(step);
      for (const ValueId id : step.last_uses) frame_.release(id);
    }
    frame_.resume();
    Data results;
    for (const ValueId id : outputs_) results.push_back(frame_.get(id));
    return results;
  }

 private:
  void run_step(const EagerStep& step) {
    if (step.nodes.size() > 1) return run_chain(frame_, step.nodes, step.inputs);
    const Node& node = frame_.graph().nodes[step.nodes[0]];
    if (!node.is("If") && !node.is("Loop")) return run_node(frame_, step.nodes[0]);
    try {
      Data results = node.is("If") ? run_if(node) : run_loop(node, step.nodes[0]);
      if (results.size() < node.outputs.size()) {
        fail("its subgraph makes {} values, not {}", results.size(), node.outputs.size());
      }
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i] != kNoValue) frame_.set(node.outputs[i], std::move(results[i]));
      }
    } catch (const Error&) {
      rethrow_with_context(node.label());
    }
  }

  Data call(const Node& node, const Graph& graph, Data arguments) {
    std::unique_ptr<Interpreter>& callee = subgraphs_[&graph];
    if (!callee) {
      callee = std::make_unique<Interpreter>(frame_.workspace(),
                                             whole_of(graph, frame_.queue().resources().options()));
    }
    for (const ValueId id : node.captures) arguments.push_back(frame_.get(id));
    return callee->run(std::move(arguments));
  }

  template <class T>
  T scalar(const Datum& datum, std::string_view what) {
    if (element_count(datum.shape) != 1) fail("its {} has shape {}", what, shape_text(datum.shape));
    return convert(frame_.read(datum), dtype_of<T>()).template values<const T>()[0];
  }

  Data run_if(const Node& node) {
    if (node.input(0) == kNoValue) fail("it has no condition");
    const bool holds = scalar<bool>(frame_.get(node.inputs[0]), "condition");
    return call(node, node.get_graph(holds ? "then_branch" : "else_branch"), {});
  }

  Data run_loop(const Node& node, int index) {
    const Graph& body = node.get_graph("body");
    const std::size_t carried = std::max<std::size_t>(node.inputs.size(), 2) - 2;
    if (body.outputs.size() <= carried) fail("its body does not return all that it carries");
    const std::int64_t trips = node.input(0) == kNoValue
                                   ? INT64_MAX
                                   : scalar<std::int64_t>(frame_.get(node.inputs[0]), "trip count");
    // The condition, then the carried values.
    Data state{node.input(1) == kNoValue ? Datum::of(make_tensor(std::vector{true}, {}))
                                         : frame_.get(node.inputs[1])};
    for (std::size_t i = 0; i < carried; ++i) {
      if (node.inputs[2 + i] == kNoValue) fail("input {} is missing", 2 + i);
      state.push_back(frame_.get(node.inputs[2 + i]));
    }

    std::vector<Data> scans(body.outputs.size() - state.size());
    for (std::int64_t trip = 0; trip < trips && scalar<bool>(state[0], "condition"); ++trip) {
      if (trip == limits::kLoopTrips) fail("it is past the limit of {} trips", limits::kLoopTrips);
      state.insert(state.begin(), Datum::of(make_tensor(std::vector{trip}, {})));
      state = call(node, body, std::move(state));
      for (std::size_t i = 0; i < scans.size(); ++i) {
        scans[i].push_back(std::move(state[1 + carried + i]));
      }
      state.resize(1 + carried);
    }
    state.erase(state.begin());
    for (std::size_t i = 0; i < scans.size(); ++i) {
      state.push_back(scans[i].empty() ? no_trips(body[body.outputs[1 + carried + i]])
                                       : stack(frame_, index, scans[i]));
    }
    return state;
  }

  /// As in ONNX Runtime, a size that only a trip could tell is 0.
  static Datum no_trips(const Value& declared) {
    Shape shape{0};
    for (const std::int64_t size : declared.shape.value_or(Shape{})) {
      shape.push_back(std::max<std::int64_t>(size, 0));
    }
    return Datum::of(Tensor(declared.dtype.value_or(DType::f32), shape));
  }

  Frame frame_;
  std::vector<EagerStep> steps_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  std::map<const Graph*, std::unique_ptr<Interpreter>> subgraphs_;
};

class Runner final : public EagerRunner {
 public:
  explicit Runner(Queue& queue) : queue_(queue) {}

  std::vector<View> run(const std::shared_ptr<const EagerSegment>& eager_segment,
                        std::span<const View> inputs) override {
    Prepared& prepared = prepare(eager_segment);
    Data arguments;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const DType dtype =
          (*eager_segment->graph)[eager_segment->inputs[i]].dtype.value_or(inputs[i].dtype);
      arguments.push_back({dtype, inputs[i].shape, {}, inputs[i]});
    }
    std::vector<View> outputs;
    for (const Datum& result : prepared.interpreter.run(std::move(arguments))) {
      outputs.push_back(prepared.workspace.view_of(result));
    }
    return outputs;
  }

 private:
  static constexpr std::size_t kMostTails = 16;

  struct Prepared {
    std::weak_ptr<const EagerSegment> eager_segment;
    Workspace workspace;
    Interpreter interpreter;

    Prepared(Queue& queue, const std::shared_ptr<const EagerSegment>& source)
        : eager_segment(source),
          workspace(queue, *source->graph),
          interpreter(workspace, *source) {}
  };

  Prepared& prepare(const std::shared_ptr<const EagerSegment>& eager_segment) {
    const auto found = std::ranges::find(prepared_, eager_segment,
                                         [](auto& known) { return known.eager_segment.lock(); });
    if (found != prepared_.end()) {
      prepared_.splice(prepared_.begin(), prepared_, found);
    } else {
      if (prepared_.size() == kMostTails) {
        queue_.wait();
        prepared_.pop_back();
      }
      prepared_.emplace_front(queue_, eager_segment);
    }
    return prepared_.front();
  }

  Queue& queue_;
  /// The one used last comes first.
  std::list<Prepared> prepared_;
};

}  // namespace

std::unique_ptr<EagerRunner> make_eager_runner(Queue& queue) {
  return std::make_unique<Runner>(queue);
}

}  // namespace foveal::cuda
