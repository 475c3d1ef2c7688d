#include "engine/router.h"

#include <algorithm>

#include "core/error.h"
#include "core/shape.h"

namespace foveal {
namespace {

constexpr std::size_t kKeptAnalyses = 64;
/// For a model exported for one image, when the options name no largest batch.
constexpr std::int64_t kDefaultGpuBatch = 32;
constexpr std::int64_t kDefaultCpuBatch = 4;

}  // namespace

Batching batching_of(const Model& model, bool always) {
  const Signature& signature = model.signature();
  const Options& options = model.options();
  const std::int64_t fixed = signature.fixed_batch();
  Batching batching{.fixed = fixed > 1 ? fixed : 0,
                    .largest = std::nullopt,
                    .shapes = signature.preferred_shapes()};
  if (signature.lead() >= 0 && (always || options.max_batch || fixed == 1)) {
    batching.largest =
        options.max_batch.value_or(options.device.is_cuda() ? kDefaultGpuBatch : kDefaultCpuBatch);
    batching.smallest = signature.smallest_batch();
    batching.usual = batching.shapes[signature.lead()][0];
  }
  for (const Profile& profile : options.profiles) {
    std::vector<Shape> shapes = batching.shapes;
    for (const auto& [name, range] : profile)
      shapes[input_index(signature.inputs(), name)] = range.opt;
    batching.others[shapes] = signature.lead() < 0 ? 1 : shapes[signature.lead()][0];
  }
  return batching;
}

Router::Router(std::shared_ptr<Model> model, Batching batching)
    : Runner(model->name(), model->options().device, std::move(batching)),
      model_(std::move(model)),
      signature_(model_->signature()),
      input_watch_(*this) {}

std::vector<Tensor> Router::run(ExecutionContext& context, const RunRequest& request,
                                std::optional<Stream> stream) {
  const bool queued = is_queued(request, stream);
  input_watch_.before(context, request.inputs, stream, queued);
  if (queued || model_->precision().is_fixed()) return Runner::run(context, request, stream);
  return input_watch_.mending(context, request, stream, [&](const RunRequest& repeatable) {
    return Runner::run(context, repeatable, stream);
  });
}

Route Router::route(std::vector<Shape> shapes) {
  Route route;
  route.batched = signature_.check(shapes);
  route.shapes = std::move(shapes);
  if (signature_.lead() >= 0 && route.batched[signature_.lead()]) {
    if (signature_.fixed_batch() > 0) {
      plan_fixed(route);
    } else {
      plan_symbolic(route);
    }
  }
  if (!route.program) route.program = program();
  return route;
}

void Router::plan_fixed(Route& route) {
  const std::int64_t rows = route.rows();
  const std::int64_t fixed = signature_.fixed_batch();
  // With a largest batch, single rows use the rebatched program too, so that weights exist once.
  if (fixed == 1 && rows > 0 && (rows > 1 || model_->options().max_batch > 1)) {
    route.program = rebatched(route);
  }
  if (route.program) {
    route.passes = passes_for(route);
  } else if (rows != fixed) {
    RowAnalysis found = analysis(route);
    if (!found.obstacle.empty()) {
      const int lead = signature_.lead();
      fail("{}, and the first axis cannot be split or padded: {}",
           signature_.mismatch(lead, route.shapes[lead]), found.obstacle);
    }
    if (rows == 0) route.empty_outputs = std::move(found.empty_outputs);
    route.passes = plan_passes(rows, std::vector{fixed}, true);
  }
}

void Router::plan_symbolic(Route& route) {
  const std::int64_t rows = route.rows();
  if (rows == 0) {
    RowAnalysis found = analysis(route);
    if (found.obstacle.empty()) route.empty_outputs = std::move(found.empty_outputs);
    return;
  }
  std::vector<std::int64_t> passes = passes_for(route);
  if (passes.empty()) return;
  const RowAnalysis found = analysis(route);
  if (found.obstacle.empty()) {
    const bool has_lone_row = found.least_rows > passes.back() && pass_sizes().back() > 1;
    route.passes = has_lone_row ? passes_for(route, found.least_rows) : std::move(passes);
  } else if (rows < pass_sizes().front() || rows > pass_sizes().back()) {
    const int lead = signature_.lead();
    fail(
        "input \"{}\" has shape {}, but a pass takes {} to {} rows, and the first axis cannot be "
        "split or padded: {}",
        signature_.inputs()[lead].name, shape_text(route.shapes[lead]), pass_sizes().front(),
        pass_sizes().back(), found.obstacle);
  }
}

std::optional<std::vector<Shape>> Router::preferred_shapes(std::optional<std::int64_t> rows) const {
  std::vector<Shape> shapes = tuned_shapes();
  if (signature_.lead() >= 0) {
    const std::int64_t own = shapes[signature_.lead()][0];
    shapes = with_rows(shapes, signature_.declared_batched(), rows.value_or(own < 0 ? 1 : own));
  }
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const bool ranked = !shapes[i].empty() || model_->graph()[model_->graph().inputs[i]].shape;
    if (!ranked || std::ranges::count(shapes[i], -1) > 0) return std::nullopt;
  }
  return shapes;
}

RowAnalysis Router::analysis(const Route& route) {
  const std::vector<Shape> key = with_rows(route.shapes, route.batched, -1);
  {
    const std::scoped_lock lock(programs_mutex_);
    if (const auto found = analyses_.find(key); found != analyses_.end()) return found->second;
  }
  RowAnalysis result =
      analyze_rows(model_->runnable(), route.shapes, route.batched, signature_.fixed_batch());
  const std::scoped_lock lock(programs_mutex_);
  if (analyses_.size() >= kKeptAnalyses) analyses_.clear();
  return analyses_[key] = std::move(result);
}

std::shared_ptr<ModelProgram> Router::program() {
  const std::scoped_lock lock(programs_mutex_);
  if (!plain_) plain_ = model_->compile(model_->runnable());
  return plain_;
}

std::shared_ptr<ModelProgram> Router::rebatched(const Route& route) {
  // A rebatched graph holds for one height and width, so other sizes are looped.
  if (std::ranges::count(route.batched, false) > 0 || !is_tuned_row(route.shapes, route.batched)) {
    return nullptr;
  }
  const std::scoped_lock lock(programs_mutex_);
  if (std::vector<Shape> row = with_rows(route.shapes, route.batched, 1); row != rebatched_row_) {
    Network network = model_->network(row);
    rebatched_ = network.fixed_batch == 0 ? model_->compile(std::move(network.graph)) : nullptr;
    rebatched_row_ = std::move(row);
  }
  return rebatched_;
}

}  // namespace foveal
