#include <algorithm>
#include <map>

#include "backends/cuda/fusion.h"
#include "backends/cuda/plan/placement.h"
#include "backends/cuda/plan/plan.h"
#include "backends/cuda/plan/stages.h"
#include "backends/cuda/quantized_storage.h"
#include "backends/cuda/rewrites/rewrites.h"
#include "core/error.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

/// What earlier attempts learned about nodes that a captured segment cannot run.
struct Exceptions {
  std::map<int, std::string> on_host;
  std::vector<bool> eager;
};

/// Marks every node whose sizes or inputs are only known during a run.
void spread_eager(const Graph& graph, const Uses& uses, std::vector<bool>& eager) {
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const auto unsized = [&](ValueId id) { return id != kNoValue && !graph[id].is_static(); };
    const auto late = [&](ValueId id) {
      return id != kNoValue && uses.producer(id) >= 0 && eager[uses.producer(id)];
    };
    const bool has_subgraph = std::ranges::any_of(node.attributes, [](const auto& attribute) {
      return std::holds_alternative<std::shared_ptr<const Graph>>(attribute.second);
    });
    if (has_subgraph || std::ranges::any_of(node.outputs, unsized) ||
        std::ranges::any_of(node.inputs, late)) {
      eager[index] = true;
    }
  }
}

std::vector<bool> captured_nodes(const Exceptions& exceptions) {
  std::vector<bool> captured = exceptions.eager;
  captured.flip();
  for (const auto& entry : exceptions.on_host) captured[entry.first] = false;
  return captured;
}

/// One attempt at a plan. It records what lowerings launch.
class Recorder final : public Lowering {
 public:
  Recorder(std::shared_ptr<const Graph> graph, const Uses& uses, const PrecisionPlan& precisions,
           ProgramResources& resources, const Target& target, Exceptions& exceptions)
      : graph_(*graph),
        uses_(uses),
        precisions_(precisions),
        resources_(resources),
        target_(target),
        exceptions_(exceptions),
        placement_(graph_, uses, precisions, captured_nodes(exceptions),
                   target.optimizations.has(Optimization::concat_in_place)),
        views_(graph_.values.size()) {
    plan_.graph = std::move(graph);
  }

  /// Nothing if a node joined the exceptions, which changes fusion and placement before it.
  std::optional<Plan> record() {
    for (std::size_t index = 0; index < graph_.inputs.size(); ++index) {
      const ValueId id = graph_.inputs[index];
      views_[id] = Placement::external(graph_[id], static_cast<int>(index));
    }
    std::vector<int> nodes;
    for (int index = 0; index < static_cast<int>(graph_.nodes.size()); ++index) {
      if (!exceptions_.eager[index]) nodes.push_back(index);
    }
    const auto on_host = [&](int index) { return exceptions_.on_host.contains(index); };
    const auto same_shape = [&](ValueId a, ValueId b) {
      return graph_[a].shape == graph_[b].shape && !is_quantized(a);
    };
    std::vector<Group> groups =
        fuse(graph_, uses_, nodes, target_.optimizations, on_host, same_shape);
    for (Stages& stages : join_stages(graph_, uses_, precisions_, std::move(groups),
                                      target_.optimizations, on_host)) {
      stages_ = std::move(stages);
      group_ = stages_.groups[stages_.main];
      try {
        on_host(group_.first()) ? record_host_call() : record_group();
      } catch (const NeedsData&) {
        exceptions_.eager[group_.first()] = true;
        return std::nullopt;
      } catch (const Unsupported& reason) {
        if (!exceptions_.on_host.emplace(group_.first(), reason.what()).second) throw;
        return std::nullopt;
      } catch (const Error&) {
        rethrow_with_context(node().label());
      }
    }
    record_outputs();
    return std::move(plan_);
  }

  const Node& node() const override { return graph_.nodes[group_.first()]; }
  const Target& target() const override { return target_; }
  Precision precision() const override { return layer().precision; }
  int weight_parts() const override { return layer().weight_parts; }
  bool splits_factors() const override { return layer().splits_factors; }
  std::optional<QuantParams> quantized_input() const override {
    return precisions_.layers[group_.first()].quantized;
  }
  const Value& input_value(std::size_t index) const override { return graph_[input_id(index)]; }
  const Value& output_value(std::size_t index) const override { return graph_[output_id(index)]; }
  const Expression* epilogue() const override { return epilogue_ ? &*epilogue_ : nullptr; }
  const Expression* prologue() const override { return prologue_ ? &*prologue_ : nullptr; }

  View input(std::size_t index) override {
    const ValueId id = input_id(index);
    const bool multiplies = quantized_input() && is_multiplied(index);
    const auto is_passed_on = [this](ValueId result) { return is_quantized(result); };
    return multiplies || std::ranges::any_of(node().outputs, is_passed_on) ? stored_view(id)
                                                                           : view_of(id);
  }

  const Tensor& host_input(std::size_t index) override {
    const Tensor* tensor = graph_.constant(input_id(index));
    if (tensor == nullptr) throw NeedsData{};
    return *tensor;
  }

  View output(std::size_t index, const Order& order, std::optional<DType> dtype) override {
    return views_[output_id(index)].emplace(placement_.place(output_id(index), order, dtype));
  }

  void alias(std::size_t index, View view) override { views_[output_id(index)] = std::move(view); }

  View scratch(DType dtype, Shape shape, const Order& order) override {
    return View::over(std::make_shared<Buffer>(), dtype, std::move(shape), order);
  }

  View upload(Packed constant) override { return resources_.constant(std::move(constant)); }

  void submit(Kernel kernel) override {
    if (!kernel.is_empty()) add_step().kernel = std::move(kernel);
  }

  void solve(const std::shared_ptr<const Problem>& problem) override {
    Choice choice = choice_for(*this, problem);
    Step& step = add_step();
    step.flops = problem->flops();
    if (problem->explanation) step.explanation = *problem->explanation;
    step.choice = std::move(choice);
    const bool follows = joinable_ && joinable_->step + 2 == plan_.steps.size() &&
                         joinable_->reader == group_.anchor;
    if (follows && join_last_steps()) {
      joinable_.reset();
    } else if (target_.optimizations.has(Optimization::pair_convs)) {
      joinable_ = Joinable{plan_.steps.size() - 1, uses_.only_consumer(output_id(0))};
    }
  }

  Tensor read(const View& /*view*/) override { throw NeedsData{}; }
  void set_output_shape(std::size_t /*index*/, Shape /*shape*/) override { throw NeedsData{}; }

 private:
  /// A problem that the next may join.
  struct Joinable {
    std::size_t step;
    /// The only node that reads its result, or -1.
    int reader;
  };

  const LayerPrecision& layer() const { return precisions_.of_step(group_.first(), group_.last()); }

  ValueId input_id(std::size_t index) const {
    if (!has_input(index)) fail("input {} is missing", index);
    return node().inputs[index];
  }

  ValueId output_id(std::size_t index) const {
    return graph_.nodes[group_.last()].outputs.at(index);
  }

  bool is_quantized(ValueId id) const {
    return id != kNoValue && precisions_.values[id].quantized.has_value();
  }

  View stored_view(ValueId id) {
    if (const Tensor* tensor = graph_.constant(id)) return Lowering::upload(*tensor);
    const std::optional<View>& view = views_[id];
    if (!view) fail<Error>("nothing computed \"{}\"", graph_[id].name);
    return *view;
  }

  /// In the graph's own numbers: of a quantized value, a copy that its readers share.
  View view_of(ValueId id) {
    View stored = stored_view(id);
    if (!is_quantized(id)) return stored;
    const auto [entry, is_new] = dequantized_.try_emplace(id);
    if (is_new) {
      entry->second = allocate_features(std::make_shared<Buffer>(), precisions_.values[id].type,
                                        stored.shape, stored.order());
      Expression floats;
      add_term(floats, id);
      launch(elementwise_kernel(floats, entry->second, target_));
    }
    return entry->second;
  }

  Step& add_step() {
    const bool is_native = group_.anchor >= 0 && !node().domain.empty();
    return plan_.steps.emplace_back(Step{.name = step_name_,
                                         .ops = step_ops_,
                                         .explanation = explain_step(),
                                         .is_native = is_native});
  }

  Explanation explain_step() const {
    if (output_copy_) return {precision_name(*output_copy_), "an output has the model's own type"};
    const int last = stages_.groups.back().last();
    const ValueId result = graph_.nodes[last].outputs[0];
    const bool is_placed = result != kNoValue && views_[result];
    return precisions_.explain(graph_, group_.first(), last,
                               is_placed ? std::optional(views_[result]->dtype) : std::nullopt);
  }

  bool join_last_steps() {
    const auto first = plan_.steps.end() - 2;
    const std::shared_ptr<const Problem> both =
        choice_of(first[0]).problem->joined_with(*choice_of(first[1]).problem);
    if (!both || !target_.specialized) return false;
    Choice choice = choice_for(*this, both);
    if (choice.is_plain) return false;
    *first = {.name = first->name,
              .ops = first[0].ops + "+" + first[1].ops,
              .explanation = first[0].explanation.followed_by(first[1].explanation),
              .flops = both->flops(),
              .choice = std::move(choice),
              .apart = {first[0], first[1]}};
    plan_.steps.pop_back();
    return true;
  }

  void name_steps() {
    step_name_ = node().name;
    step_ops_.clear();
    for (const Group& group : stages_.groups) {
      for (const int index : group.members())
        step_ops_ += (step_ops_.empty() ? "" : "+") + graph_.nodes[index].op;
    }
  }

  int add_term(Expression& expression, ValueId id) {
    if (const std::optional<QuantParams>& params = precisions_.values[id].quantized)
      return expression.add_quantized(stored_view(id), *params);
    const Tensor* tensor = graph_.constant(id);
    return tensor != nullptr ? expression.add_constant(*this, *tensor)
                             : expression.add_operand(stored_view(id));
  }

  void record_group() {
    name_steps();
    const std::vector<ValueId>& outputs = graph_.nodes[group_.last()].outputs;
    if (std::ranges::all_of(outputs, [&](ValueId id) {
          return id == kNoValue || element_count(shape_of(graph_[id])) == 0;
        })) {
      for (std::size_t index = 0; index < outputs.size(); ++index) {
        if (outputs[index] != kNoValue) Lowering::output(index);
      }
      return;
    }
    const ValueViews views{
        .read = [this](ValueId id) { return view_of(id); },
        .add_term = [this](Expression& expression, ValueId id) { return add_term(expression, id); },
        .place =
            [this](ValueId id, const Order& order) {
              return views_[id].emplace(placement_.place(id, order, std::nullopt));
            }};
    epilogue_.reset();
    prologue_.reset();
    if (stages_.groups.size() > 1) {
      if (find_operator(node()).prologue_input < 0)
        return launch(norm_stages_kernel(*this, graph_, uses_, precisions_, stages_, views));
      prologue_ = expression_of(graph_, stages_.groups[0], views.add_term);
    }
    if (!group_.chain.empty())
      epilogue_ = expression_of(graph_, group_, views.add_term, is_quantized(output_id(0)));
    if (group_.anchor >= 0) {
      find_operator(node()).lower(*this);
    } else if (epilogue_) {
      const View y = output(0, epilogue_->preferred_order(output_shape(0)), std::nullopt);
      launch(elementwise_kernel(*epilogue_, y, target_));
    }
  }

  void record_host_call() {
    name_steps();
    const auto staging = [this](ValueId id) {
      return Lowering::scratch(type_of(graph_[id]), shape_of(graph_[id]));
    };
    HostCall call{.node = &node()};
    for (const ValueId id : node().inputs) {
      std::optional<View>& view = call.inputs.emplace_back();
      if (id != kNoValue && graph_.constant(id) == nullptr)
        copy(view_of(id), view.emplace(staging(id)));
    }
    for (const ValueId id : node().outputs) {
      std::optional<View>& view = call.outputs.emplace_back();
      if (id != kNoValue) views_[id] = view.emplace(staging(id));
    }
    add_step().host = std::move(call);
    plan_.cpu_fallbacks.push_back(node().label() + ": " + exceptions_.on_host.at(group_.first()));
  }

  void record_outputs() {
    EagerSegment eager_segment{
        .graph = plan_.graph, .precisions = precisions_, .options = resources_.options()};
    const auto is_late = [&](ValueId id) {
      return uses_.producer(id) >= 0 && exceptions_.eager[uses_.producer(id)];
    };
    for (std::size_t index = 0; index < graph_.outputs.size(); ++index) {
      const ValueId id = graph_.outputs[index];
      std::optional<View>& place = plan_.outputs.emplace_back();
      if (is_late(id)) {
        eager_segment.outputs.push_back(id);
        continue;
      }
      step_name_ = graph_[id].name;
      step_ops_ = "Output";
      place = placement_.output(index);
      output_copy_ = place->dtype;
      if (const View view = view_of(id); !view.same_as(*place)) copy(view, *place);
    }

    std::vector<bool> listed(graph_.values.size());
    for (int index = 0; index < static_cast<int>(graph_.nodes.size()); ++index) {
      if (!exceptions_.eager[index]) continue;
      eager_segment.nodes.push_back(index);
      for (const auto* ids : {&graph_.nodes[index].inputs, &graph_.nodes[index].captures}) {
        for (const ValueId id : *ids) {
          if (id == kNoValue || graph_.constant(id) != nullptr || is_late(id) || listed[id])
            continue;
          listed[id] = true;
          eager_segment.inputs.push_back(id);
          plan_.eager_inputs.push_back(view_of(id));
        }
      }
    }
    if (!eager_segment.nodes.empty())
      plan_.eager_segment = std::make_shared<const EagerSegment>(std::move(eager_segment));
  }

  const Graph& graph_;
  const Uses& uses_;
  const PrecisionPlan& precisions_;
  ProgramResources& resources_;
  const Target& target_;
  Exceptions& exceptions_;
  Placement placement_;
  std::vector<std::optional<View>> views_;
  std::map<ValueId, View> dequantized_;
  Plan plan_;

  Stages stages_;
  /// The main one of those.
  Group group_;
  std::optional<Expression> prologue_;
  std::optional<Expression> epilogue_;
  std::string step_name_;
  std::string step_ops_;
  /// Once all groups are recorded: the type of the output that is being copied to the caller.
  std::optional<DType> output_copy_;
  std::optional<Joinable> joinable_;
};

Plan record_plan(Graph source, ProgramResources& resources, const Target& target) {
  const auto graph = std::make_shared<const Graph>(std::move(source));
  const Uses uses(*graph);
  const PrecisionPlan precisions = plan_precision(*graph, resources.options());
  Exceptions exceptions{.eager = std::vector<bool>(graph->nodes.size())};
  while (true) {
    spread_eager(*graph, uses, exceptions.eager);
    PrecisionPlan stored = precisions;
    plan_quantized_storage(stored, *graph, uses, captured_nodes(exceptions), target);
    std::optional<Plan> plan =
        Recorder(graph, uses, stored, resources, target, exceptions).record();
    if (plan) return std::move(*plan);
  }
}

/// Far more than the arena takes, and far quicker to find.
std::size_t bytes_without_reuse(const Graph& graph) {
  std::size_t bytes = 0;
  for (const Value& value : graph.values) {
    if (value.is_static()) bytes += element_count(shape_of(value)) * size_of(type_of(value));
  }
  return bytes;
}

std::size_t likely_arena_bytes(Plan plan, const Target& target) {
  choose_first(plan);
  schedule(plan, target.optimizations);
  return plan.arena_bytes;
}

}  // namespace

Plan lower(Graph graph, ProgramResources& resources, bool specialized) {
  Target target = resources.target();
  target.specialized = specialized;
  rewrite_for_shapes(graph, resources.options(), target);
  Plan whole = record_plan(graph, resources, target);
  // Parts cost a few percent of the time, so they are only for a plan that is short of memory. The
  // other half of it is for weights, results and other contexts.
  const std::size_t room = resources.memory_bytes() / 2;
  if (bytes_without_reuse(graph) <= room) return whole;
  const std::size_t bytes = likely_arena_bytes(whole, target);
  if (bytes <= room) return whole;
  std::optional<Graph> split = split_to_save_memory(std::move(graph), resources.options(), target);
  if (!split) return whole;
  Plan in_parts = record_plan(std::move(*split), resources, target);
  return likely_arena_bytes(in_parts, target) < bytes ? std::move(in_parts) : std::move(whole);
}

}  // namespace foveal::cuda
