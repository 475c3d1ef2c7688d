#include "engine/runner.h"

#include <algorithm>

#include <utility>
#include "core/error.h"
#include "core/shape.h"
#include "engine/rows.h"

namespace foveal {
namespace {

std::vector<std::int64_t> sizes_for(const Batching& batching) {
  if (batching.fixed > 0) return {batching.fixed};
  if (!batching.largest) return {};
  const std::int64_t largest = *batching.largest;
  if (largest < 1) fail("the largest batch must be at least 1");
  const std::int64_t smallest = std::min(batching.smallest, largest);
  std::vector<std::int64_t> sizes =
      tuned_sizes(smallest, std::clamp(batching.usual, smallest, largest), largest);
  for (const auto& [shapes, rows] : batching.others) {
    const auto place = std::ranges::lower_bound(sizes, rows);
    if (rows > smallest && rows < largest && *place != rows) sizes.insert(place, rows);
  }
  return sizes;
}

}  // namespace

Runner::Runner(const std::string& name, Device device, Batching batching)
    : name_(name),
      on_gpu_(device.is_cuda()),
      sizes_(sizes_for(batching)),
      given_shapes_(std::move(batching.shapes)),
      other_shapes_(std::move(batching.others)),
      contexts_(std::make_shared<ContextPool>(name)),
      tuned_shapes_(given_shapes_) {}

Runner::Runner(std::shared_ptr<ModelProgram> program, Device device, Batching batching)
    : Runner(program->name(), device, std::move(batching)) {
  program_ = std::move(program);
}

Route Runner::route(std::vector<Shape> shapes) {
  for (const Shape& shape : shapes) {
    if (shape.empty() || shape[0] != shapes[0][0]) {
      fail("inputs {} and {} do not share a batch axis", shape_text(shapes[0]), shape_text(shape));
    }
  }
  Route route{.shapes = std::move(shapes), .program = program()};
  route.batched.assign(route.shapes.size(), true);
  route.passes = passes_for(route);
  return route;
}

std::vector<std::int64_t> Runner::passes_for(const Route& route, std::int64_t least) {
  if (sizes_.empty()) return {};
  const bool pad = on_gpu_ && pads(route);
  const std::span sizes(std::ranges::lower_bound(sizes_, least), sizes_.end());
  std::vector<std::int64_t> passes = plan_passes(route.rows(), sizes, pad);
  if (passes[0] == route.rows()) passes.clear();
  return passes;
}

bool Runner::is_tuned_row(std::span<const Shape> shapes, const std::vector<bool>& batched) {
  const auto first_axis = [&](std::size_t i) { return batched[i] && !sizes_.empty() ? 1U : 0U; };
  const std::scoped_lock lock(mutex_);
  tuned_shapes_.resize(shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    const Shape& tuned = tuned_shapes_[i];
    if (!tuned.empty() && tuned.size() != shapes[i].size()) return false;
    for (std::size_t axis = first_axis(i); axis < tuned.size(); ++axis) {
      if (tuned[axis] >= 0 && tuned[axis] != shapes[i][axis]) return false;
    }
  }
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    Shape& tuned = tuned_shapes_[i];
    if (tuned.empty()) tuned = shapes[i];
    for (std::size_t axis = first_axis(i); axis < tuned.size(); ++axis)
      tuned[axis] = shapes[i][axis];
  }
  return true;
}

std::vector<Shape> Runner::tuned_shapes() const {
  const std::scoped_lock lock(mutex_);
  return tuned_shapes_;
}

void Runner::prepare(const Route& route, std::optional<Stream> stream) {
  if (route.empty_outputs) return;
  if (route.passes.empty()) prepare_pass(route, route.shapes, route.rows(), stream);
  std::int64_t last = 0;
  for (const std::int64_t rows : route.passes) {
    if (std::exchange(last, rows) == rows) continue;
    prepare_pass(route, with_rows(route.shapes, route.batched, rows), rows, stream);
  }
}

void Runner::prepare_pass(const Route& route, const std::vector<Shape>& shapes, std::int64_t rows,
                          std::optional<Stream> stream) {
  ModelProgram& target = *route.program;
  // A model that takes one row at a time does so even if its profile starts at more.
  const bool is_tuned_size =
      !on_gpu_ || sizes_.empty() || rows == 1 || std::ranges::binary_search(sizes_, rows);
  const bool is_chosen = is_tuned_size && is_tuned_row(shapes, route.batched);
  if (!is_chosen && !other_shapes_.contains(shapes) && !target.was_tuned(shapes)) {
    return target.check_fallbacks(shapes);
  }

  // Tuning calls into cuDNN, which can invalidate the caller's capture.
  if (stream && target.backend().is_capturing(*stream) && !target.is_prepared(shapes)) {
    fail<Unsupported>(
        "this run cannot be captured into a CUDA graph: the engine is not yet built for these "
        "shapes; run it once before capturing");
  }
  target.prepare(shapes);
  const std::scoped_lock lock(mutex_);
  proven_ |= is_chosen;
}

Route Runner::prepared_route(std::vector<Shape> shapes, std::optional<Stream> stream) {
  try {
    Route found = route(std::move(shapes));
    prepare(found, stream);
    return found;
  } catch (const Error&) {
    // Shapes that do not work must not stay the ones to tune for.
    const std::scoped_lock lock(mutex_);
    if (!proven_) tuned_shapes_ = given_shapes_;
    throw;
  }
}

std::vector<Tensor> Runner::run(ExecutionContext& context, const RunRequest& request,
                                std::optional<Stream> stream) {
  if (!context.has_route_for(request.inputs)) {
    with_context(name_,
                 [&] { context.use_route(prepared_route(shapes_of(request.inputs), stream)); });
  }
  return context.run(request, stream, is_queued(request, stream));
}

std::vector<Tensor> Runner::run(const RunRequest& request, std::optional<Stream> stream) {
  return contexts_->borrow(
      stream, [&](ExecutionContext& context) { return run(context, request, stream); });
}

std::vector<Tensor> Runner::run(Executor& executor, const RunRequest& request) {
  return run_route(executor, prepared_route(shapes_of(request.inputs), std::nullopt), request);
}

}  // namespace foveal
