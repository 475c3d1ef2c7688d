#include "backends/cuda/eager/frame.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/cuda/expression.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/limits.h"
#include "core/shape.h"

namespace foveal::cuda {

Workspace::Workspace(Queue& queue, const Graph& graph) : queue_(queue) { find_constants(graph); }

void Workspace::find_constants(const Graph& graph) {
  for (const Value& value : graph.values) {
    if (value.constant) constants_.insert(value.constant->data());
  }
  for (const Node& node : graph.nodes) {
    for (const auto& entry : node.attributes) {
      if (const auto* tensor = std::get_if<Tensor>(&entry.second))
        constants_.insert(tensor->data());
      const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&entry.second);
      if (subgraph != nullptr) find_constants(**subgraph);
    }
  }
}

View Workspace::allocate(DType dtype, Shape shape, const Order& order) const {
  if (element_count(shape) > limits::kTensorBytes / size_of(dtype)) {
    fail("a {} tensor of shape {} is past the limit of {} GiB", name_of(dtype), shape_text(shape),
         limits::kTensorBytes >> 30);
  }
  View view = View::over(std::make_shared<Buffer>(), dtype, std::move(shape), order);
  view.buffer->kind = Buffer::Kind::resident;
  if (view.buffer->bytes > 0) view.buffer->memory = queue_.allocate(view.buffer->bytes);
  return view;
}

View Workspace::upload(Packed packed) {
  if (!constants_.contains(packed.source.data())) {
    const Tensor contents = packed.make();
    View view = allocate(packed.dtype, packed.shape, row_major(packed.shape.size()));
    queue_.upload(contents.data(), view.buffer->memory.get(), contents.bytes());
    return view;
  }
  auto key =
      decltype(uploaded_)::key_type(packed.source.data(), packed.tag, packed.dtype, packed.shape);
  if (const auto known = uploaded_.find(key); known != uploaded_.end()) return known->second;
  // A packing may depend on a size, and so on the data.
  if (uploaded_.size() >= 4 * constants_.size() + 64) {
    queue_.wait();
    std::erase_if(uploaded_,
                  [](const auto& entry) { return entry.second.buffer.use_count() == 1; });
  }
  return uploaded_[std::move(key)] = queue_.resources().constant(std::move(packed));
}

View Workspace::view_of(const Datum& datum) {
  if (datum.device) return *datum.device;
  const Tensor& tensor = datum.host.value();
  const DType stored = tensor.dtype() == DType::bf16 ? DType::f32 : tensor.dtype();
  return upload({tensor, "", stored, tensor.shape(), [=] { return convert(tensor, stored); }});
}

Frame::Frame(Workspace& workspace, const Graph& graph, PrecisionPlan precisions)
    : workspace_(workspace),
      graph_(graph),
      precisions_(std::move(precisions)),
      views_(graph.values.size()) {
  for (const Node& node : graph.nodes) {
    step_numbers_.push_back(queue().resources().step_number(node.name));
  }
  for (const Value& value : graph.values) fixed_.push_back(value.constant.has_value());
}

Datum Frame::get(ValueId id) const {
  const Value& value = graph_[id];
  return {value.dtype.value(), value.shape.value(), value.constant, views_[id]};
}

void Frame::set(ValueId id, Datum datum) {
  Value& value = graph_[id];
  value.dtype = datum.dtype;
  value.shape = std::move(datum.shape);
  value.constant = std::move(datum.host);
  views_[id] = std::move(datum.device);
}

void Frame::declare(ValueId id, Value value) {
  if (value.dtype) graph_[id].dtype = value.dtype;
  graph_[id].shape = std::move(value.shape);
  release(id);
}

void Frame::release(ValueId id) {
  graph_[id].constant.reset();
  views_[id].reset();
}

void Frame::clear() {
  slabs_.clear();
  deferred_.clear();
  for (ValueId id = 0; id < std::ssize(views_); ++id) {
    if (!fixed_[id]) release(id);
  }
}

const View& Frame::view(ValueId id) {
  return views_[id] ? *views_[id] : views_[id].emplace(workspace_.view_of(get(id)));
}

Tensor Frame::read(const Datum& datum) {
  if (datum.host) return *datum.host;
  Tensor tensor = start_download(datum.device.value());
  queue().wait();
  return tensor;
}

Tensor Frame::start_download(const View& view) {
  Tensor tensor(view.dtype, view.shape);
  if (tensor.size() == 0) return tensor;
  const Order order = row_major(view.rank());
  View dense = view;
  if (!view.is_dense(order)) {
    dense = workspace_.allocate(view.dtype, view.shape, order);
    Expression copy;
    copy.add_operand(view);
    queue().launch(elementwise_kernel(copy, dense, queue().resources().target()), 0);
  } else if (view.buffer->kind == Buffer::Kind::constant) {
    queue().resources().make_resident(*view.buffer);
  }
  queue().download(address_in(dense), tensor.data(), tensor.bytes());
  return tensor;
}

void Frame::fetch(std::span<const ValueId> ids) {
  std::vector<std::pair<ValueId, Tensor>> arriving;
  for (const ValueId id : ids) {
    if (id != kNoValue && !graph_[id].constant) arriving.emplace_back(id, start_download(view(id)));
  }
  if (arriving.empty()) return;
  queue().wait();
  for (const auto& [id, tensor] : arriving) {
    graph_[id].constant = convert(tensor, graph_[id].dtype.value());
  }
}

const Tensor& Frame::host(ValueId id) {
  fetch({&id, 1});
  return graph_[id].constant.value();
}

View Frame::make_counts(std::int64_t size) {
  constexpr std::int64_t kSlabCounts = 16384;
  if (slabs_.empty() || slabs_.back().used + size > slabs_.back().counts.shape[0]) {
    slabs_.push_back({workspace_.allocate(DType::i32, {std::max(size, kSlabCounts)}, {0})});
  }
  Slab& slab = slabs_.back();
  return slab.counts.sliced(0, std::exchange(slab.used, slab.used + size), size);
}

void Frame::defer(const View& counts, std::function<void(std::int64_t)> action) {
  deferred_.push_back({counts, std::move(action)});
}

void Frame::resume() {
  if (deferred_.empty()) return;
  std::map<const Buffer*, Tensor> arrived;
  for (const auto& [counts, used] : std::exchange(slabs_, {})) {
    arrived[counts.buffer.get()] = start_download(counts.sliced(0, 0, used));
  }
  queue().wait();
  for (const auto& [counts, action] : std::exchange(deferred_, {})) {
    const auto slab = arrived.at(counts.buffer.get()).values<const std::int32_t>();
    const auto own = slab.subspan(counts.offset, counts.shape[0]);
    action(std::accumulate(own.begin(), own.end(), std::int64_t{0}));
  }
}

}  // namespace foveal::cuda
