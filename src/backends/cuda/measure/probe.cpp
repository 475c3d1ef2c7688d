#include "backends/cuda/measure/probe.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "backends/cuda/fusion.h"
#include "core/convert.h"
#include "core/shape.h"
#include "core/tolerances.h"
#include "graph/ops/op_info.h"
#include "graph/passes/fake_quantize.h"
#include "graph/passes/passes.h"
#include "graph/passes/widen.h"

namespace foveal::cuda {
namespace {

constexpr std::int64_t kElementsPerBlock = 4096;
constexpr std::int64_t kMostBlocks = 512;
constexpr std::int64_t kBlocksForUnknownSize = 16;

bool holds_floats(const Graph& graph, ValueId id) {
  return id != kNoValue && is_float(graph[id].dtype.value_or(DType::f32));
}

/// Its result jumps as its input moves.
bool has_steps(const Node& node) {
  return node.is("Floor") || node.is("Ceil") || node.is("Round") || node.is("Sign") ||
         node.is("Hardmax") || node.is_native("FakeQuantize");
}

/// By value: a step writes it to memory, so it is not only a register or a view.
std::vector<bool> stored_values(const Graph& graph, const Optimizations& enabled) {
  std::vector<int> nodes(graph.nodes.size());
  std::iota(nodes.begin(), nodes.end(), 0);
  const auto same_shape = [&](ValueId a, ValueId b) { return graph[a].shape == graph[b].shape; };
  std::vector<bool> stored(graph.values.size());
  for (const Group& group :
       fuse(graph, Uses(graph), nodes, enabled, [](int) { return false; }, same_shape)) {
    const Node& last = graph.nodes[group.last()];
    if (op_info(last).kind == OpKind::view || op_info(last).kind == OpKind::reshape) continue;
    for (const ValueId id : last.outputs) {
      if (id != kNoValue) stored[id] = true;
    }
  }
  return stored;
}

/// By node: a convolution or product depends on it.
std::vector<bool> nodes_before_products(const Graph& graph) {
  std::vector<bool> feeds(graph.values.size());
  std::vector<bool> before(graph.nodes.size());
  for (std::size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    before[index] =
        std::ranges::any_of(node.outputs, [&](ValueId id) { return id != kNoValue && feeds[id]; });
    if (!before[index] && op_info(node).kind != OpKind::product) continue;
    for (const ValueId id : node.inputs) {
      if (id != kNoValue) feeds[id] = true;
    }
  }
  return before;
}

/// By value: it is quantized, in steps that are far coarser than fp16's and well within its range.
std::vector<bool> coarsely_quantized(const Graph& graph) {
  constexpr float kLeastNormalHalf = 0x1p-14F;
  std::vector<bool> coarse;
  for (const std::optional<QuantParams>& params : find_quantized(graph)) {
    coarse.push_back(params && size_of(params->dtype) == 1 && params->scale >= kLeastNormalHalf &&
                     params->scale * std::max(params->highest(), -params->lowest()) < kLargestHalf);
  }
  return coarse;
}

/// The inputs of a product that tensor cores multiply.
std::size_t factors_of(const Node& node) {
  if (op_info(node).kind != OpKind::product) return 0;
  if (!node.domain.empty() || node.is("DeformConv")) return 1;
  return std::min<std::size_t>(node.is("Attention") ? 3 : 2, node.inputs.size());
}

/// Writes each node of the source twice: as it is, and with its sites.
class ProbeBuilder {
 public:
  ProbeBuilder(Probe& probe, const Graph& source, const PrecisionPlan& plan,
               const Optimizations& enabled)
      : probe_(probe),
        graph_(probe.graph),
        source_(source),
        plan_(plan),
        stored_(stored_values(source, enabled)),
        before_products_(nodes_before_products(source)),
        is_coarse_(coarsely_quantized(source)),
        is_rounded_(source.values.size()),
        exact_(source.values.size()) {
    std::iota(exact_.begin(), exact_.end(), 0);
    rounded_ = exact_;
  }

  void build() {
    graph_ = source_;
    widen(graph_);
    for (const ValueId id : graph_.inputs) graph_[id].dtype = source_[id].dtype;
    const std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    graph_.outputs.clear();
    graph_.raised.clear();
    modes_ = graph_.add_value({.name = "foveal/modes", .dtype = DType::i32});
    graph_.inputs.push_back(modes_);

    for (int index = 0; index < std::ssize(nodes); ++index) {
      add_exact(nodes[index]);
      add_rounded(nodes[index], index);
    }
    for (const ValueId id : source_.outputs) watch(-1, {id});
    graph_[modes_].shape = Shape{std::ssize(probe_.sites) + 1};
    if (!peaks_.empty()) {
      const ValueId all = add_floats("foveal/peaks", {peak_count_});
      graph_.nodes.push_back({.op = "Concat",
                              .opset = 13,
                              .name = "foveal/peaks",
                              .inputs = peaks_,
                              .outputs = {all},
                              .attributes = {{"axis", std::int64_t{0}}}});
      graph_.outputs.push_back(all);
    }
    remove_dead_nodes(graph_);
  }

 private:
  ValueId add_floats(std::string name, const Shape& shape) {
    return graph_.add_value({.name = std::move(name), .dtype = DType::f32, .shape = shape});
  }

  ValueId twin_of(ValueId id) { return graph_.add_value(Value(graph_[id])); }

  /// Without a `site` it never rounds.
  ValueId add_rounding(ValueId x, bool channels_last, std::optional<Site> site) {
    const Value input = graph_[x];
    const std::int64_t blocks =
        input.is_static() ? std::clamp<std::int64_t>(
                                element_count(*input.shape) / kElementsPerBlock, 1, kMostBlocks)
                          : kBlocksForUnknownSize;
    const ValueId y =
        graph_.add_value({.name = input.name, .dtype = DType::f32, .shape = input.shape});
    const ValueId peaks = add_floats("foveal/peak", {blocks});
    if (site) {
      site->first_peak = std::exchange(peak_count_, peak_count_ + blocks);
      site->peaks = blocks;
      probe_.sites.push_back(*site);
      peaks_.push_back(peaks);
    }
    graph_.nodes.push_back({.op = "SimulateHalf",
                            .domain = std::string(kNativeDomain),
                            .opset = 1,
                            .name = input.name,
                            .inputs = {x, modes_},
                            .outputs = {y, peaks},
                            .attributes = {{"blocks", blocks},
                                           {"channels_last", std::int64_t{channels_last}},
                                           {"site", site ? std::ssize(probe_.sites) : 0}}});
    return y;
  }

  bool is_single(ValueId id) const { return id != kNoValue && plan_.values[id].is_single(); }

  static Node reading(Node node, const std::vector<ValueId>& values) {
    for (std::vector<ValueId>* ids : {&node.inputs, &node.captures}) {
      for (ValueId& id : *ids) id = id == kNoValue ? id : values[id];
    }
    return node;
  }

  /// Its factors pass through the operator too, so that both copies run on the same kernels.
  void add_exact(const Node& node) {
    Node copy = reading(node, exact_);
    for (std::size_t input = 0; input < factors_of(node); ++input) {
      if (is_single(node.inputs[input]))
        copy.inputs[input] = add_rounding(copy.inputs[input], node.is("Conv"), std::nullopt);
    }
    graph_.nodes.push_back(std::move(copy));
  }

  bool is_exact_weights(const Node& node, ValueId id) const {
    const Shape& shape = source_.constant(id)->shape();
    // The depthwise kernel keeps its weights in fp32.
    const bool is_depthwise = node.is("Conv") && shape[1] == 1 && node.get_int("group", 1) > 1;
    const bool multiplies_steps = is_coarse_[node.inputs[0]] && source_[id].quantization;
    return is_depthwise || multiplies_steps || source_[id].dtype == DType::f16;
  }

  void add_rounded(const Node& node, int index) {
    Node copy = reading(node, rounded_);
    std::vector<ValueId> read = node.inputs;
    read.insert(read.end(), node.captures.begin(), node.captures.end());
    bool is_rounded =
        std::ranges::any_of(read, [&](ValueId id) { return id != kNoValue && is_rounded_[id]; });
    for (std::size_t input = 0; input < factors_of(node); ++input) {
      const ValueId id = node.inputs[input];
      if (!is_single(id)) continue;
      const bool is_weights = input == 1 && source_.constant(id) != nullptr;
      std::optional site = Site{is_weights ? Site::Kind::weights : Site::Kind::factor, index, id};
      if (is_weights ? is_exact_weights(node, id) : is_coarse_[id]) site.reset();
      copy.inputs[input] = add_rounding(copy.inputs[input], node.is("Conv"), site);
      is_rounded |= site.has_value();
    }

    bool decides = false;
    std::vector<ValueId> results;
    for (ValueId& id : copy.outputs) {
      if (id == kNoValue) continue;
      if (has_steps(node) || !holds_floats(source_, id)) {
        decides = true;
      } else {
        results.push_back(id);
      }
      const ValueId own = twin_of(id);
      if (!results.empty() && results.back() == id) rounded_[id] = own;
      id = own;
    }
    graph_.nodes.push_back(std::move(copy));
    // A quantizer's steps are the exact copy's, but fp16 may still fail to hold them.
    const bool quantizes = node.is_native("FakeQuantize");
    if (quantizes) {
      results = node.outputs;
      is_rounded = false;
    }
    for (const ValueId id : results) {
      const bool is_site = stored_[id] && !is_coarse_[id] && plan_.values[id].type == DType::f16;
      is_rounded_[id] = is_rounded || is_site;
      if (is_site)
        rounded_[id] = add_rounding(rounded_[id], false, Site{Site::Kind::result, index, id});
    }
    // An activation may be spelled with a comparison. The layers after it show its errors.
    const bool is_inner =
        !quantizes && op_info(node).kind == OpKind::elementwise && before_products_[index];
    if (decides && !is_inner && !op_info(node).reads_only_shape) watch(index, read);
  }

  void watch(int node, std::vector<ValueId> values) {
    Watch watch{.node = node};
    for (ValueId& id : values) {
      if (id != kNoValue && !is_rounded_[id]) id = kNoValue;
      int place = -1;
      if (id != kNoValue) {
        place = static_cast<int>(std::ranges::find(graph_.outputs, rounded_[id]) -
                                 graph_.outputs.begin());
        if (place == std::ssize(graph_.outputs)) graph_.outputs.push_back(rounded_[id]);
      }
      watch.outputs.push_back(place);
    }
    if (std::ranges::count(values, kNoValue) == std::ssize(values)) return;
    watch.values = std::move(values);
    probe_.watches.push_back(std::move(watch));
  }

  Probe& probe_;
  Graph& graph_;
  const Graph& source_;
  const PrecisionPlan& plan_;
  std::vector<bool> stored_;
  std::vector<bool> before_products_;
  std::vector<bool> is_coarse_;
  // These three are by the source's value: whether a site bears on it, and its two copies.
  std::vector<bool> is_rounded_;
  std::vector<ValueId> exact_;
  std::vector<ValueId> rounded_;
  ValueId modes_ = kNoValue;
  std::vector<ValueId> peaks_;
  std::int64_t peak_count_ = 0;
};

}  // namespace

Probe::Probe(const Graph& source, const PrecisionPlan& plan, const Optimizations& enabled) {
  ProbeBuilder(*this, source, plan, enabled).build();
}

std::vector<Rounding> Probe::roundings(const PrecisionPlan& plan) const {
  std::vector<Rounding> modes;
  modes.reserve(sites.size());
  for (const Site& site : sites) {
    const LayerPrecision& layer = plan.layers[site.node];
    if (site.kind == Site::Kind::result) {
      modes.push_back(plan.values[site.value].type == DType::f16 ? Rounding::half : Rounding::none);
    } else if (layer.splits_factors ||
               (site.kind == Site::Kind::weights && layer.weight_parts > 1)) {
      modes.push_back(Rounding::two_halves);
    } else {
      modes.push_back(layer.precision == Precision::fp16 ? Rounding::half : Rounding::none);
    }
  }
  return modes;
}

}  // namespace foveal::cuda
