#include "backends/cuda/eager/immediate.h"

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/eager/sized.h"
#include "backends/cuda/fusion.h"
#include "core/error.h"
#include "core/log.h"
#include "core/shape.h"
#include "graph/ops/op_info.h"
#include "graph/propagate.h"

namespace foveal::cuda {
namespace {

/// The largest tensor that may be a shape, pads or the like, and so is worth having on the host.
constexpr std::int64_t kSmall = 64;

/// Launches at once.
class Immediate final : public Lowering {
 public:
  Immediate(Frame& frame, int node) : frame_(frame), index_(node) {}

  const Node& node() const override { return frame_.graph().nodes[index_]; }
  const Target& target() const override { return frame_.queue().resources().target(); }
  Precision precision() const override { return frame_.precisions().layers[index_].precision; }
  int weight_parts() const override { return frame_.precisions().layers[index_].weight_parts; }
  bool splits_factors() const override { return frame_.precisions().layers[index_].splits_factors; }

  const Value& input_value(std::size_t index) const override {
    return frame_.graph()[input_id(index)];
  }
  const Value& output_value(std::size_t index) const override {
    return frame_.graph()[node().outputs.at(index)];
  }

  View input(std::size_t index) override { return frame_.view(input_id(index)); }
  const Tensor& host_input(std::size_t index) override { return frame_.host(input_id(index)); }

  View output(std::size_t index, const Order& order, std::optional<DType> dtype) override {
    const Value& value = output_value(index);
    if (!value.is_static()) throw NeedsData{};
    const DType stored = frame_.precisions().type_for(node().outputs[index], *value.dtype, dtype);
    View view = scratch(stored, *value.shape, order);
    alias(index, view);
    return view;
  }

  void alias(std::size_t index, View view) override {
    frame_.set_shape(node().outputs[index], view.shape);
    frame_.set_view(node().outputs[index], std::move(view));
  }

  View scratch(DType dtype, Shape shape, const Order& order) override {
    return frame_.workspace().allocate(dtype, std::move(shape), order);
  }

  View upload(Packed constant) override { return frame_.workspace().upload(std::move(constant)); }

  void submit(Kernel kernel) override {
    launching_ = true;
    frame_.queue().launch(kernel, frame_.step_number(index_));
    launching_ = false;
  }

  Tensor read(const View& view) override { return frame_.read({.device = view}); }

  void set_output_shape(std::size_t index, Shape shape) override {
    frame_.set_shape(node().outputs[index], std::move(shape));
  }

  View make_counts(std::int64_t size) { return frame_.make_counts(size); }

  void defer(const View& counts, SizedHalf rest) {
    frame_.defer(counts,
                 [&frame = frame_, node = index_, rest = std::move(rest)](std::int64_t total) {
                   Immediate op(frame, node);
                   rest(op, total);
                 });
  }

  /// An Unsupported from a launch is a frozen engine's refusal, which the CPU must not hide.
  bool failed_to_launch() const { return launching_; }

 private:
  ValueId input_id(std::size_t index) const {
    if (!has_input(index)) fail("input {} is missing", index);
    return node().inputs[index];
  }

  Frame& frame_;
  int index_;
  bool launching_ = false;
};

bool is_small(const Value& value) {
  return value.is_static() && element_count(*value.shape) <= kSmall;
}

bool is_empty(const Value& value) { return value.is_static() && element_count(*value.shape) == 0; }

template <class Test>
bool all_values(const Graph& graph, const std::vector<ValueId>& ids, Test test) {
  return std::ranges::all_of(ids, [&](ValueId id) { return id == kNoValue || test(graph[id]); });
}

bool are_small_and_on_host(const Graph& graph, const std::vector<ValueId>& ids) {
  return all_values(graph, ids,
                    [](const Value& value) { return value.constant && is_small(value); });
}

void set_outputs(Frame& frame, const Node& node, const std::vector<Tensor>& results) {
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] != kNoValue) frame.set(node.outputs[i], Datum::of(results.at(i)));
  }
}

void infer(Frame& frame, const Node& node) {
  std::vector<Value> values = infer_node(node, operands_of(frame.graph(), node));
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] != kNoValue) frame.declare(node.outputs[i], std::move(values.at(i)));
  }
}

/// Where the sizes depend on a list that the GPU computed, such as Reshape's shape, fetches that.
void infer_fully(Frame& frame, const Node& node) {
  const Graph& graph = frame.graph();
  infer(frame, node);
  if (op_info(node).is_sized_by_data ||
      all_values(graph, node.outputs, std::mem_fn(&Value::is_static))) {
    return;
  }
  const bool first_is_data = node.inputs.size() > 1 && !node.is("Range");
  std::vector<ValueId> lists;
  for (std::size_t i = first_is_data ? 1 : 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] != kNoValue && is_small(graph[node.inputs[i]]))
      lists.push_back(node.inputs[i]);
  }
  frame.fetch(lists);
  infer(frame, node);
}

bool compute_on_host(Frame& frame, const Node& node) {
  const auto results = evaluate_quickly(node, operands_of(frame.graph(), node));
  if (results) set_outputs(frame, node, *results);
  return results.has_value();
}

/// Gives each output that the lowering left alone its memory, if it is empty.
void allocate_empty_outputs(Frame& frame, Lowering& op) {
  for (std::size_t i = 0; i < op.node().outputs.size(); ++i) {
    if (op.has_output(i) && !frame.has_view(op.node().outputs[i]) && is_empty(op.output_value(i))) {
      op.output(i);
    }
  }
}

void fall_back(Frame& frame, const Node& node, std::string_view reason) {
  if (frame.queue().resources().options().strict) {
    fail<Unsupported>("{} would run on the CPU, which strict forbids: {}", node.label(), reason);
  }
  if (frame.workspace().is_first_fallback(node)) {
    log(LogLevel::warning, "{} runs on the CPU: {}", node.label(), reason);
  }
  std::vector<ValueId> ids = node.inputs;
  ids.insert(ids.end(), node.captures.begin(), node.captures.end());
  frame.fetch(ids);
  std::vector<const Tensor*> tensors(ids.size());
  std::ranges::transform(ids, tensors.begin(),
                         [&](ValueId id) { return frame.graph().constant(id); });
  set_outputs(frame, node, cpu::evaluate(node, tensors));
}

}  // namespace

View make_counts(Lowering& op, std::int64_t size) {
  auto* immediate = dynamic_cast<Immediate*>(&op);
  if (immediate == nullptr) throw NeedsData{};
  return immediate->make_counts(size);
}

void when_counted(Lowering& op, const View& counts, SizedHalf rest) {
  dynamic_cast<Immediate&>(op).defer(counts, std::move(rest));
}

void run_node(Frame& frame, int index) {
  const Graph& graph = frame.graph();
  const Node& node = graph.nodes[index];
  const OpInfo& info = op_info(node);
  const bool on_host = info.reads_only_shape || are_small_and_on_host(graph, node.inputs);
  const bool may_grow = info.repeats || node.is("Range");
  if (on_host && !may_grow && compute_on_host(frame, node)) return;
  infer_fully(frame, node);
  if (on_host && may_grow && all_values(graph, node.outputs, is_small) &&
      compute_on_host(frame, node)) {
    return;
  }

  Immediate op(frame, index);
  try {
    if (!all_values(graph, node.outputs, is_empty)) find_operator(node).lower(op);
    allocate_empty_outputs(frame, op);
  } catch (const NeedsData&) {
    fall_back(frame, node, "the GPU kernel cannot tell its output's shape");
  } catch (const Unsupported& error) {
    if (op.failed_to_launch()) rethrow_with_context(node.label());
    fall_back(frame, node, error.what());
  } catch (const InvalidInput&) {
    rethrow_with_context(node.label());
  }
}

void run_chain(Frame& frame, const std::vector<int>& nodes, const std::vector<ValueId>& inputs) {
  const Graph& graph = frame.graph();
  const auto run_each = [&] {
    for (const int node : nodes) run_node(frame, node);
  };
  if (are_small_and_on_host(graph, inputs)) return run_each();
  for (const int node : nodes) infer(frame, graph.nodes[node]);

  Immediate immediate(frame, nodes.back());
  Lowering& op = immediate;
  if (is_empty(op.output_value(0))) return allocate_empty_outputs(frame, op);
  try {
    Expression expression = expression_of(graph, {.chain = nodes}, [&](Expression& to, ValueId id) {
      return frame.is_fixed(id) ? to.add_constant(op, *graph.constant(id))
                                : to.add_operand(frame.view(id));
    });
    const View result = op.output(0, expression.preferred_order(op.output_shape(0)));
    op.launch(elementwise_kernel(std::move(expression), result, op.target()));
  } catch (const Unsupported&) {
    if (immediate.failed_to_launch()) throw;
    run_each();
  }
}

Datum stack(Frame& frame, int loop, const std::vector<Datum>& trips) {
  const Datum& first = trips.front();
  Shape shape = first.shape;
  shape.insert(shape.begin(), std::ssize(trips));
  const bool narrow = first.dtype == DType::f16 || first.dtype == DType::bf16;
  const View result =
      frame.workspace().allocate(narrow ? DType::f32 : first.dtype, shape, row_major(shape.size()));
  Immediate op(frame, loop);
  for (std::int64_t trip = 0; trip < shape[0]; ++trip) {
    if (trips[trip].shape != first.shape) {
      fail("a scan output has shape {} in the first trip and {} in trip {}",
           shape_text(first.shape), shape_text(trips[trip].shape), trip);
    }
    if (result.count() == 0) continue;
    op.copy(frame.workspace().view_of(trips[trip]), result.sliced(0, trip, 1));
  }
  return {first.dtype, shape, {}, result};
}

}  // namespace foveal::cuda
