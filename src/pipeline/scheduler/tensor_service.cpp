#include "pipeline/scheduler/tensor_service.h"

#include <algorithm>
#include <string>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/shape.h"
#include "engine/binding.h"
#include "engine/state.h"

namespace foveal::scheduler {
namespace {

TensorRequest& tensor_request(const RequestPointer& request) {
  return static_cast<TensorRequest&>(*request);
}

/// The shapes to tune for, with `side` for each size of a picture that nothing settles.
std::vector<Shape> typical_shapes(const Model& model, const ShapeMap& given, std::int64_t side) {
  const Signature& signature = model.signature();
  std::vector<Shape> shapes = signature.preferred_shapes();
  for (const auto& [name, wanted] : given) {
    Shape& shape = shapes[input_index(signature.inputs(), name)];
    shape.resize(wanted.size(), -1);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (wanted[axis] >= 0) shape[axis] = wanted[axis];
    }
  }
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    Shape& shape = shapes[i];
    const bool is_ranked = model.graph()[model.graph().inputs[i]].shape.has_value();
    if (shape.empty() && !is_ranked) shape = {1, 3, side, side};
    if (!shape.empty() && shape[0] < 0) shape[0] = 1;
    if (shape.size() >= 4 && shape[1] < 0 && shape.back() < 0) shape[1] = 3;
    std::ranges::replace(shape, -1, side);
  }
  return shapes;
}

/// Why the model cannot be tuned for these shapes. Empty if it can.
std::string obstacle_to(const Engine& engine, const std::vector<Shape>& shapes, bool is_guess) {
  constexpr std::int64_t kMostGuessedElements = 1 << 22;
  try {
    ShapeMap named;
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      if (is_guess && element_count(shapes[i]) > kMostGuessedElements) {
        return fmt::format("{} is too large for a guess", shape_text(shapes[i]));
      }
      named[engine.inputs()[i].name] = shapes[i];
    }
    engine.output_shapes(named);
    return "";
  } catch (const InvalidInput& error) {
    return error.what();
  }
}

/// Every input has the rows as its first axis, and the graph keeps those rows apart.
bool keeps_rows_apart(Router& router, std::vector<Shape> shapes) {
  Route route;
  route.batched = router.model().signature().check(shapes);
  route.shapes = std::move(shapes);
  if (route.rows() <= 0 || std::ranges::count(route.batched, false) > 0) return false;
  // A single row must have the same result whether or not it was joined.
  const RowAnalysis found = router.analysis(route);
  return found.obstacle.empty() && found.least_rows == 1;
}

/// A model's router, and what it has been built for.
struct TunedRouter {
  std::shared_ptr<Router> router;
  std::vector<std::vector<Shape>> shapes;
  /// The most rows to join, or 0.
  std::int64_t max_rows = 0;
};

TunedRouter tune_router(const std::shared_ptr<Model>& model, const std::vector<Shape>& typical) {
  Batching batching = batching_of(*model);
  batching.shapes = typical;
  TunedRouter tuned{std::make_shared<Router>(model, batching), {typical}};
  if (keeps_rows_apart(*tuned.router, typical)) {
    batching = batching_of(*model, true);
    batching.shapes = typical;
    tuned.router = std::make_shared<Router>(model, batching);
    const std::vector<std::int64_t>& sizes = tuned.router->pass_sizes();
    const auto at = [&](std::int64_t rows) {
      return with_rows(typical, std::vector(typical.size(), true), rows);
    };
    tuned.max_rows = tuned.router->route(at(sizes.back())).pass_shapes()[0][0];
    // A model that was exported for one image has one program for a single row, and another for a
    // row that is left over.
    tuned.shapes = {at(tuned.max_rows + 1), at(1)};
    for (const std::int64_t rows : sizes) {
      if (rows > 1 && rows <= tuned.max_rows) tuned.shapes.push_back(at(rows));
    }
  } else if (const std::vector<bool> batched = model->signature().declared_batched();
             model->signature().fixed_batch() == 0) {
    for (const std::int64_t rows : tuned.router->pass_sizes()) {
      tuned.shapes.push_back(with_rows(typical, batched, rows));
    }
  }
  for (const auto& [shapes, rows] : batching.others) tuned.shapes.push_back(shapes);
  tuned.router->input_watch().before_warm_up(typical);
  for (const std::vector<Shape>& shapes : tuned.shapes) tuned.router->prepared_route(shapes, {});
  return tuned;
}

/// Tries the usual size of a detector, then one that suits every patch size of a transformer.
TunedRouter open_router(const Engine& engine, const ShapeMap& given) {
  const std::shared_ptr<Model> model = model_of(engine);
  const std::vector<Shape> first = typical_shapes(*model, given, 640);
  const std::vector<Shape> second = typical_shapes(*model, given, 224);
  std::string obstacle;
  for (const std::vector<Shape>& shapes : {first, second}) {
    obstacle = obstacle_to(engine, shapes, first != second);
    if (!obstacle.empty()) continue;
    return with_context(model->name(), [&] { return tune_router(model, shapes); });
  }
  log(LogLevel::warning, "{}: requests run alone and untuned; give the shapes to tune for ({})",
      model->name(), obstacle);
  Batching batching = batching_of(*model);
  batching.shapes = first;
  return {std::make_shared<Router>(model, batching)};
}

class TensorLane final : public Lane {
 public:
  explicit TensorLane(std::shared_ptr<Router> router)
      : router_(std::move(router)), context_(router_->model().name()) {}

  /// Builds this stream's CUDA graph for the shapes of made-up inputs, which the model may refuse.
  void warm_up(std::span<const Tensor> samples) {
    try {
      // Not through the router's own run, which would take them for evidence on precision.
      router_->Runner::run(context_, {.inputs = samples, .outputs_on_device = true}, std::nullopt);
    } catch (const NumericError& error) {
      log(LogLevel::debug, "on made-up input: {}", error.what());
    } catch (const InvalidInput& error) {
      log(LogLevel::debug, "on made-up input: {}", error.what());
    }
  }

  void prepare(Requests batch) override {
    joined_ = tensor_request(batch[0]).inputs;
    if (batch.size() == 1) return;
    std::int64_t rows = 0;
    for (const RequestPointer& request : batch) rows += request->rows;
    for (auto& [name, whole] : joined_) {
      Shape shape = whole.shape();
      shape[0] = rows;
      whole = Tensor(whole.dtype(), std::move(shape));
      auto* next = static_cast<std::byte*>(whole.data());
      for (const RequestPointer& request : batch) {
        const Tensor& part = tensor_request(request).inputs.at(name);
        next = std::copy_n(static_cast<const std::byte*>(part.data()), part.bytes(), next);
      }
    }
  }

  void run(Requests batch) override {
    const TensorMap outputs = run_by_name(*router_, &context_, std::exchange(joined_, {}), {});
    std::int64_t first = 0;
    for (const RequestPointer& pointer : batch) {
      TensorRequest& request = tensor_request(pointer);
      request.result = outputs;
      if (batch.size() == 1) return;
      for (auto& [name, tensor] : request.result) tensor = tensor.rows(first, first + request.rows);
      first += request.rows;
    }
  }

 private:
  std::shared_ptr<Router> router_;
  ExecutionContext context_;
  TensorMap joined_;
};

std::vector<std::unique_ptr<Lane>> warm_lanes(const Engine& engine, const TunedRouter& tuned,
                                              int streams) {
  std::vector<std::vector<Tensor>> samples(engine.device().is_cuda() ? tuned.shapes.size() : 0);
  for (std::size_t set = 0; set < samples.size(); ++set) {
    for (std::size_t i = 0; i < engine.inputs().size(); ++i) {
      samples[set].push_back(sample_input(engine.inputs()[i].dtype, tuned.shapes[set][i]));
    }
  }
  std::vector<std::unique_ptr<Lane>> lanes;
  for (int stream = 0; stream < streams; ++stream) {
    auto lane = std::make_unique<TensorLane>(tuned.router);
    for (const std::vector<Tensor>& inputs : samples) lane->warm_up(inputs);
    lanes.push_back(std::move(lane));
  }
  return lanes;
}

bool are_alike(const std::vector<TensorInfo>& ours, const std::vector<TensorInfo>& theirs) {
  return std::ranges::equal(ours, theirs, [](const TensorInfo& a, const TensorInfo& b) {
    return a.name == b.name && a.dtype == b.dtype && a.shape == b.shape;
  });
}

}  // namespace

TensorService::TensorService(const std::vector<Engine>& replicas, const SchedulerOptions& options)
    : batcher_([&] {
        Lanes lanes = open_lanes(replicas, options);
        return Batcher(std::move(lanes), max_batch_, options);
      }()) {}

Lanes TensorService::open_lanes(const std::vector<Engine>& replicas,
                                const SchedulerOptions& options) {
  Lanes lanes;
  for (const Engine& replica : replicas) {
    if (!are_alike(replica.inputs(), replicas[0].inputs()) ||
        !are_alike(replica.outputs(), replicas[0].outputs())) {
      fail("replica {} differs from the first in its inputs or outputs", lanes.size());
    }
    const int streams = stream_count(replica.device(), options);
    const TunedRouter tuned = open_router(replica, options.shapes);
    model_of(replica)->precision().fix();
    max_batch_ = router_ ? std::min(max_batch_, tuned.max_rows) : tuned.max_rows;
    if (!router_) router_ = tuned.router;
    lanes.push_back(warm_lanes(replica, tuned, streams));
  }
  return lanes;
}

void TensorService::examine(TensorRequest& request) const {
  const Model& model = router_->model();
  const std::vector<TensorInfo>& declared = model.signature().inputs();
  if (max_batch_ == 0 || request.inputs.size() != declared.size()) return;
  std::vector<Shape> shapes;
  for (const TensorInfo& input : declared) {
    const auto found = request.inputs.find(input.name);
    // Its run, alone, will say what is wrong.
    if (found == request.inputs.end() || found->second.dtype() != input.dtype) return;
    shapes.push_back(found->second.shape());
  }
  if (!with_context(model.name(), [&] { return keeps_rows_apart(*router_, shapes); })) return;
  request.rows = shapes[0][0];
  for (Shape& shape : shapes) shape[0] = -1;
  request.key = std::move(shapes);
}

void TensorService::submit(const std::shared_ptr<TensorRequest>& request) {
  for (const auto& [name, tensor] : request->inputs) request->bytes += tensor.bytes();
  batcher_.admit(*request);
  request->attempt([&] {
    examine(*request);
    for (auto& [name, tensor] : request->inputs) {
      if (!tensor.owner() || tensor.device().is_cuda()) tensor = copy_to(tensor, Device::cpu());
    }
  });
  batcher_.push(request);
}

}  // namespace foveal::scheduler
