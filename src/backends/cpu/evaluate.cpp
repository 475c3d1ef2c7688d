#include <algorithm>
#include <list>
#include <mutex>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/partition.h"
#include "core/error.h"
#include "core/hash.h"
#include "graph/builder.h"
#include "graph/onnx_io.h"

namespace foveal::cpu {
namespace {

/// The sessions that were used last, by their model's hash.
class SessionCache {
 public:
  Session get(const std::string& model) {
    const std::string key = content_hash(model);
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    if (found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
    } else {
      entries_.emplace_front(key, Session(model, {}));
      if (entries_.size() > kCapacity) entries_.pop_back();
    }
    return entries_.front().second;
  }

 private:
  using Entry = std::pair<std::string, Session>;
  static constexpr std::size_t kCapacity = 128;

  std::mutex mutex_;
  std::list<Entry> entries_;
};

SessionCache& sessions() {
  // Never destroyed, since ONNX Runtime's own statics may be gone by then.
  static auto& cache = *new SessionCache;
  return cache;
}

/// The node alone, without names, and without shapes unless its padding follows them, so that
/// nodes of one kind share a session.
Graph isolate(Node node, std::span<const Tensor* const> inputs) {
  Graph graph;
  std::size_t next = 0;
  for (auto* ids : {&node.inputs, &node.captures}) {
    for (ValueId& id : *ids) {
      const Tensor* input = next < inputs.size() ? inputs[next++] : nullptr;
      id = input == nullptr ? kNoValue : graph.add_value({.name = "in", .dtype = input->dtype()});
      if (id == kNoValue) continue;
      graph.inputs.push_back(id);
      if (node.get_string("auto_pad", "").starts_with("SAME")) graph[id].shape = input->shape();
    }
  }
  for (ValueId& id : node.outputs) {
    if (id != kNoValue) id = graph.outputs.emplace_back(graph.add_value({.name = "out"}));
  }
  node.name = node.op;
  GraphBuilder(graph, "").insert(std::move(node));
  adapt_to_runtime(graph);
  return graph;
}

}  // namespace

std::vector<Tensor> evaluate(const Node& node, std::span<const Tensor* const> inputs) {
  if (node.domain == kNativeDomain) return run_native(node, inputs);
  std::vector<const Tensor*> given(inputs.begin(), inputs.end());
  std::erase(given, nullptr);
  std::vector<Tensor> results;
  try {
    results = run_limited(sessions().get(export_onnx(isolate(node, inputs))), given);
  } catch (const InvalidInput& error) {
    std::string_view message = error.what();
    const std::string stand_in = Node{.op = node.op, .name = node.op}.label() + ": ";
    if (message.starts_with(stand_in)) message.remove_prefix(stand_in.size());
    fail("{}: {}", node.label(), message);
  } catch (const Error&) {
    rethrow_with_context(node.label());
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == kNoValue) results.emplace(results.begin() + static_cast<int>(i));
  }
  return results;
}

}  // namespace foveal::cpu
