#include "engine/router.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/shape.h"
#include "engine/batching.h"

namespace foveal {
namespace {

constexpr std::size_t kKeptAnalyses = 64;
/// For a model exported for one image, when the options name no largest batch.
constexpr std::int64_t kDefaultGpuBatch = 32;
constexpr std::int64_t kDefaultCpuBatch = 4;

}  // namespace

std::vector<Shape> Route::pass_shapes() const {
  return passes.empty() ? shapes : with_rows(shapes, batched, passes[0]);
}

Router::Router(std::shared_ptr<OpenModel> model)
    : model_(std::move(model)),
      signature_(model_->signature()),
      preferred_(signature_.preferred_shapes()) {
  const Options& options = model_->options();
  const std::int64_t fixed = signature_.fixed_batch();
  if (fixed > 1) {
    sizes_ = {fixed};
  } else if (signature_.lead() >= 0 && (options.max_batch || fixed == 1)) {
    const std::int64_t largest =
        options.max_batch.value_or(options.device.is_cuda() ? kDefaultGpuBatch : kDefaultCpuBatch);
    const std::int64_t smallest = std::min(signature_.smallest_batch(), largest);
    sizes_ = tuned_sizes(smallest, std::clamp(preferred_[signature_.lead()][0], smallest, largest),
                         largest);
  }
}

Route Router::route(std::vector<Shape> shapes) {
  Route route;
  route.batched = signature_.check(shapes);
  route.shapes = std::move(shapes);
  if (signature_.lead() >= 0 && route.batched[signature_.lead()]) {
    const std::int64_t rows = route.shapes[signature_.lead()][0];
    if (signature_.fixed_batch() > 0) {
      plan_fixed(route, rows);
    } else {
      plan_symbolic(route, rows);
    }
    if (route.passes == std::vector{rows}) route.passes.clear();
  }
  if (!route.program) route.program = plain();
  return route;
}

void Router::plan_fixed(Route& route, std::int64_t rows) {
  const std::int64_t fixed = signature_.fixed_batch();
  // With a largest batch, single rows use the rebatched program too, so that weights exist once.
  if (fixed == 1 && rows > 0 && (rows > 1 || model_->options().max_batch > 1)) {
    route.program = rebatched(route);
  }
  if (route.program) {
    route.passes = plan_passes(rows, sizes_, model_->options().device.is_cuda());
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

void Router::plan_symbolic(Route& route, std::int64_t rows) {
  if (rows == 0) {
    RowAnalysis found = analysis(route);
    if (found.obstacle.empty()) route.empty_outputs = std::move(found.empty_outputs);
    return;
  }
  if (sizes_.empty()) return;
  const bool pad = model_->options().device.is_cuda() && is_preferred(route.shapes, route.batched);
  std::vector<std::int64_t> passes = plan_passes(rows, sizes_, pad);
  if (passes[0] == rows) return;
  const std::string obstacle = analysis(route).obstacle;
  if (obstacle.empty()) {
    route.passes = std::move(passes);
  } else if (rows < sizes_.front() || rows > sizes_.back()) {
    const int lead = signature_.lead();
    fail(
        "input \"{}\" has shape {}, but a pass takes {} to {} rows, and the first axis cannot be "
        "split or padded: {}",
        signature_.inputs()[lead].name, shape_text(route.shapes[lead]), sizes_.front(),
        sizes_.back(), obstacle);
  }
}

void Router::prepare(const Route& route, bool capturing) {
  if (route.empty_outputs) return;
  const auto build = [&](const std::vector<Shape>& shapes) {
    // Tuning calls into cuDNN, which can invalidate the caller's capture.
    if (capturing && !route.program->is_prepared(shapes)) {
      fail<Unsupported>(
          "this run cannot be captured into a CUDA graph: the engine is not yet built for these "
          "shapes; run it once before capturing");
    }
    route.program->prepare(shapes);
  };
  const auto prepare_shapes = [&](const std::vector<Shape>& shapes) {
    const bool tuned_size = sizes_.empty() || signature_.fixed_batch() > 0 ||
                            std::ranges::binary_search(sizes_, shapes[signature_.lead()][0]);
    if (tuned_size && is_preferred(shapes, route.batched)) {
      build(shapes);
      const std::scoped_lock lock(mutex_);
      proven_ = true;
    } else if (route.program->was_tuned(shapes)) {
      build(shapes);
    } else {
      route.program->check_fallbacks(shapes);
    }
  };
  if (route.passes.empty()) prepare_shapes(route.shapes);
  for (const std::int64_t size : std::set(route.passes.begin(), route.passes.end())) {
    prepare_shapes(with_rows(route.shapes, route.batched, size));
  }
}

void Router::forget_unproven() {
  const std::scoped_lock lock(mutex_);
  if (!proven_) preferred_ = signature_.preferred_shapes();
}

bool Router::is_preferred(std::span<const Shape> shapes, const std::vector<bool>& batched) {
  const std::scoped_lock lock(mutex_);
  std::vector<Shape> settled = preferred_;
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    // Only an input whose rank is not declared can differ in it.
    if (settled[i].empty()) settled[i] = shapes[i];
    if (settled[i].size() != shapes[i].size()) return false;
    for (std::size_t axis = batched[i] && !sizes_.empty() ? 1 : 0; axis < shapes[i].size();
         ++axis) {
      if (settled[i][axis] < 0) settled[i][axis] = shapes[i][axis];
      if (settled[i][axis] != shapes[i][axis]) return false;
    }
  }
  preferred_ = std::move(settled);
  return true;
}

std::optional<std::vector<Shape>> Router::preferred_shapes(std::optional<std::int64_t> rows) const {
  const std::scoped_lock lock(mutex_);
  std::vector<Shape> shapes = preferred_;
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

std::vector<std::int64_t> Router::profile_sizes() const {
  return model_->options().max_batch ? sizes_ : std::vector<std::int64_t>{};
}

RowAnalysis Router::analysis(const Route& route) {
  const std::vector<Shape> key = with_rows(route.shapes, route.batched, -1);
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = analyses_.find(key); found != analyses_.end()) return found->second;
  }
  RowAnalysis result =
      analyze_rows(model_->runnable(), route.shapes, route.batched, signature_.fixed_batch());
  const std::scoped_lock lock(mutex_);
  if (analyses_.size() >= kKeptAnalyses) analyses_.clear();
  return analyses_[key] = std::move(result);
}

std::shared_ptr<ModelProgram> Router::plain() {
  const std::scoped_lock lock(mutex_);
  if (!plain_) plain_ = model_->program(model_->runnable());
  return plain_;
}

std::shared_ptr<ModelProgram> Router::rebatched(const Route& route) {
  // A rebatched graph holds for one height and width, so other sizes are looped.
  if (std::ranges::count(route.batched, false) > 0 || !is_preferred(route.shapes, route.batched)) {
    return nullptr;
  }
  const std::scoped_lock lock(mutex_);
  if (std::vector<Shape> row = with_rows(route.shapes, route.batched, 1); row != rebatched_row_) {
    Network network = model_->network(row);
    rebatched_ = network.fixed_batch == 0 ? model_->program(std::move(network.graph)) : nullptr;
    rebatched_row_ = std::move(row);
  }
  return rebatched_;
}

}  // namespace foveal
