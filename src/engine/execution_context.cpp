#include "engine/execution_context.h"

#include <algorithm>
#include <exception>

#include "core/error.h"
#include "core/log.h"
#include "core/shape.h"
#include "engine/batching.h"

namespace foveal {

ExecutionContext::~ExecutionContext() {
  try {
    synchronize();
  } catch (const std::exception& error) {
    write_log(LogLevel::warning, error.what());
  }
}

bool ExecutionContext::is_pending() const {
  return pending_ || std::ranges::any_of(executors_, [](const auto& entry) {
           return entry.second->is_in_a_graph();
         });
}

void ExecutionContext::synchronize() {
  if (!is_pending()) return;
  pending_ = false;
  std::exception_ptr first;
  for (const auto& [program, executor] : executors_) {
    try {
      executor->synchronize();
    } catch (const Error&) {
      if (!first) first = std::current_exception();
    }
  }
  if (!first) return;
  with_context(router_->model().name() + ": in an earlier asynchronous run",
               [&] { std::rethrow_exception(first); });
}

TensorMap ExecutionContext::run(const TensorMap& inputs, const RunOptions& options) {
  const OpenModel& model = router_->model();
  std::vector<Tensor> bound;
  const RunRequest request = with_context(model.name(), [&] {
    bound = bind(inputs);
    update_route(bound, options.stream);
    return request_for(bound, options);
  });

  const bool asynchronous = options.stream && model.options().device.is_cuda() &&
                            (request.outputs_on_device || request.allocate_output);
  // What earlier runs found must not be taken for this one's.
  if (!asynchronous) synchronize();
  const bool shares_blame = std::exchange(pending_, asynchronous);
  std::vector<Tensor> results;
  try {
    results = execute(route_.value(), request, options.stream);
  } catch (const Error&) {
    rethrow_with_context(model.name() +
                         (shares_blame ? ": in this or an earlier asynchronous run" : ""));
  }

  TensorMap outputs;
  for (std::size_t i = 0; i < results.size(); ++i) {
    outputs.emplace(model.signature().outputs()[i].name, std::move(results[i]));
  }
  return outputs;
}

std::vector<Tensor> ExecutionContext::bind(const TensorMap& inputs) const {
  const std::vector<TensorInfo>& declared = router_->model().signature().inputs();
  const Device device = router_->model().options().device;
  std::vector<Tensor> bound;
  bound.reserve(declared.size());
  for (const auto& [name, tensor] : inputs) input_index(declared, name);
  for (const TensorInfo& info : declared) {
    const auto found = inputs.find(info.name);
    if (found == inputs.end()) {
      fail("input \"{}\" ({} {}) is missing", info.name, name_of(info.dtype),
           shape_text(info.shape));
    }
    const Tensor& tensor = found->second;
    if (tensor.dtype() != info.dtype) {
      fail("input \"{}\" is {}, but the model takes {}", info.name, name_of(tensor.dtype()),
           name_of(info.dtype));
    }
    if (tensor.device().is_cuda() && tensor.device() != device) {
      fail("input \"{}\" is on {}, but the engine runs on {}", info.name, tensor.device().str(),
           device.str());
    }
    bound.push_back(tensor);
  }
  return bound;
}

RunRequest ExecutionContext::request_for(std::span<const Tensor> inputs,
                                         const RunOptions& options) const {
  const Device device = router_->model().options().device;
  const Device wanted = options.output_device.value_or(Device{});
  if (wanted.is_cuda() && wanted != device) {
    fail("the results cannot go to {}, since the engine runs on {}", wanted.str(), device.str());
  }
  RunRequest request{inputs, wanted.is_cuda()};
  if (wanted.kind == Device::Kind::automatic) {
    request.outputs_on_device =
        std::ranges::any_of(inputs, [](const Tensor& input) { return input.device().is_cuda(); });
  }
  if (!options.allocate_output) return request;
  request.allocate_output = [this, &options](std::size_t index, DType dtype, const Shape& shape) {
    const OpenModel& model = router_->model();
    const std::string& name = model.signature().outputs()[index].name;
    Tensor tensor = options.allocate_output(name, dtype, shape);
    if (tensor.dtype() != dtype || tensor.shape() != shape ||
        (tensor.device().is_cuda() && tensor.device() != model.options().device)) {
      fail("output \"{}\" is {} {} on {}, but its allocator gave {} {} on {}", name, name_of(dtype),
           shape_text(shape), model.options().device.str(), name_of(tensor.dtype()),
           shape_text(tensor.shape()), tensor.device().str());
    }
    return tensor;
  };
  return request;
}

void ExecutionContext::update_route(std::span<const Tensor> inputs, std::optional<Stream> stream) {
  if (route_ && std::ranges::equal(route_->shapes, inputs, {}, {}, &Tensor::shape)) return;
  try {
    Route route = router_->route(shapes_of(inputs));
    router_->prepare(route, stream && router_->model().backend().is_capturing(*stream));
    route_ = std::move(route);
  } catch (const Error&) {
    router_->forget_unproven();
    throw;
  }
}

std::vector<Tensor> ExecutionContext::execute(const Route& route, const RunRequest& request,
                                              std::optional<Stream> stream) {
  auto found = std::ranges::find_if(
      executors_, [&](const auto& entry) { return entry.first == route.program; });
  if (found == executors_.end()) {
    found = executors_.emplace(found, route.program, route.program->create_executor());
  }
  Executor& executor = *found->second;
  executor.use_stream(stream);

  std::vector<Tensor> results;
  if (route.empty_outputs) {
    for (const Tensor& empty : *route.empty_outputs) {
      results.push_back(
          allocate_output(executor, request, results.size(), empty.dtype(), empty.shape()));
    }
  } else if (route.passes.empty()) {
    results = executor.run(request);
  } else {
    results = run_passes(executor, request, route.batched, route.passes);
  }
  if (!pending_ && (request.outputs_on_device || request.allocate_output)) executor.synchronize();
  return results;
}

}  // namespace foveal
