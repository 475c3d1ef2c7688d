#include <onnx/defs/schema.h>

#include <algorithm>
#include <unordered_map>

#include "core/error.h"
#include "graph/onnx/proto.h"
#include "graph/onnx_io.h"
#include "graph/ops/shape_rules.h"

namespace foveal {
namespace {

using Opsets = std::map<std::string, int>;

/// For a graph that has none of ONNX's own operators.
constexpr int kDefaultOpset = 13;

int ir_version(int opset) {
  // The last opset of each IR version from 4 on.
  constexpr std::array kLastOpsets{9, 10, 11, 14, 18, 20, 22, 23, 24, 27};
  return 4 + static_cast<int>(std::ranges::lower_bound(kLastOpsets, opset) - kLastOpsets.begin());
}

std::string domain_of(const Node& node) {
  if (node.domain != kNativeDomain) return node.domain;
  if (node.op != kEfficientNms) fail<Unsupported>("{} has no form in ONNX", node.label());
  return "TRT";
}

void collect_opsets(const Graph& graph, Opsets& opsets) {
  for (const Node& node : graph.nodes) {
    int& opset = opsets[domain_of(node)];
    opset = std::max({opset, node.opset, 1});
    for (const Graph* inner : subgraphs_of(node)) collect_opsets(*inner, opsets);
  }
}

class UniqueNames {
 public:
  std::string claim(const std::string& wanted) {
    const std::string stem = wanted.empty() ? "value" : wanted;
    std::string name = stem;
    while (!uses_.emplace(name, 0).second) name = fmt::format("{}_{}", stem, ++uses_[stem]);
    return name;
  }

 private:
  std::unordered_map<std::string, int> uses_;
};

/// What a model's graph and its subgraphs share.
struct Scope {
  Opsets opsets;
  UniqueNames values;
  UniqueNames nodes;
};

class Exporter {
 public:
  Exporter(const Graph& graph, Scope& scope, onnx::GraphProto& proto)
      : graph_(graph), scope_(scope), proto_(proto), names_(graph.values.size()) {}

  void write_main() {
    // First, so that they keep their names.
    for (const ValueId id : graph_.inputs) name_of(id);
    for (const ValueId id : graph_.outputs) name_of(id);
    write_nodes("main");
    for (const ValueId id : graph_.outputs) describe(id, name_of(id), *proto_.add_output());
  }

 private:
  void write_subgraph(const std::string& name, const std::vector<std::string>& captures) {
    for (std::size_t i = 0; i < captures.size(); ++i) names_[graph_.captures.at(i)] = captures[i];
    write_nodes(name);
    const Uses uses(graph_);
    for (const ValueId id : graph_.outputs) {
      std::string output = name_of(id);
      // ONNX Runtime wants a node of the subgraph behind each of its outputs.
      if (uses.producer(id) < 0 || std::ranges::count(graph_.outputs, id) > 1) {
        onnx::NodeProto& copy = *proto_.add_node();
        copy.set_op_type("Identity");
        copy.add_input(output);
        output = scope_.values.claim(output);
        copy.add_output(output);
      }
      onnx::ValueInfoProto& info = *proto_.add_output();
      info.set_name(output);
      // The declared shapes are only hints, and ONNX Runtime would enforce them.
      if (graph_[id].dtype) write_type({.dtype = graph_[id].dtype}, *info.mutable_type());
    }
  }

  void write_nodes(const std::string& name) {
    proto_.set_name(name);
    for (const ValueId id : graph_.inputs) describe(id, name_of(id), *proto_.add_input());
    for (const Node& node : graph_.nodes) write_node(node, *proto_.add_node());
  }

  void write_node(const Node& node, onnx::NodeProto& proto) {
    const int opset = scope_.opsets[""];
    if (node.domain.empty() && node.opset != opset &&
        onnx::OpSchemaRegistry::Schema(node.op, node.opset) !=
            onnx::OpSchemaRegistry::Schema(node.op, opset)) {
      fail<Unsupported>("{} has opset {}, and would mean something else in the graph's opset {}",
                        node.label(), node.opset, opset);
    }
    proto.set_op_type(node.op);
    if (!node.domain.empty()) proto.set_domain(domain_of(node));
    proto.set_name(scope_.nodes.claim(node.name));
    for (const ValueId id : node.inputs) proto.add_input(name_of(id));
    for (const ValueId id : node.outputs) proto.add_output(name_of(id));
    std::vector<std::string> captures;
    captures.reserve(node.captures.size());
    for (const ValueId id : node.captures) captures.push_back(name_of(id));
    for (const auto& [name, attribute] : node.attributes) {
      onnx::AttributeProto& written = *proto.add_attribute();
      written = make_attribute(name, attribute);
      if (const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute)) {
        Exporter(**inner, scope_, *written.mutable_g()).write_subgraph(name, captures);
      }
    }
    if (node.domain == kNativeDomain) {
      *proto.add_attribute() = make_attribute("plugin_version", std::string("1"));
    }
  }

  /// Writes a constant when it is first named.
  std::string name_of(ValueId id) {
    if (id == kNoValue) return "";
    if (names_[id].empty()) {
      names_[id] = scope_.values.claim(graph_[id].name);
      if (const Tensor* tensor = graph_.constant(id)) {
        onnx::TensorProto& initializer = *proto_.add_initializer();
        initializer.set_name(names_[id]);
        write_tensor(*tensor, initializer);
      }
    }
    return names_[id];
  }

  void describe(ValueId id, const std::string& name, onnx::ValueInfoProto& info) const {
    info.set_name(name);
    if (graph_[id].dtype) write_type(graph_[id], *info.mutable_type());
  }

  const Graph& graph_;
  Scope& scope_;
  onnx::GraphProto& proto_;
  std::vector<std::string> names_;
};

}  // namespace

std::string export_onnx(const Graph& graph) {
  Scope scope;
  collect_opsets(graph, scope.opsets);
  scope.opsets.emplace("", kDefaultOpset);

  onnx::ModelProto model;
  model.set_ir_version(ir_version(scope.opsets[""]));
  model.set_producer_name(kProducer);
  for (const auto& [domain, version] : scope.opsets) {
    onnx::OperatorSetIdProto& imported = *model.add_opset_import();
    imported.set_domain(domain);
    imported.set_version(version);
  }
  for (const auto& [key, value] : graph.metadata) {
    onnx::StringStringEntryProto& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  Exporter(graph, scope, *model.mutable_graph()).write_main();
  return serialize(model);
}

}  // namespace foveal
