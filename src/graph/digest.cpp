#include "graph/digest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/hash.h"

namespace foveal {
namespace {

std::string digest_text(const Tensor& tensor, std::size_t most_bytes = SIZE_MAX) {
  const std::size_t bytes = std::min(tensor.bytes(), most_bytes);
  return fmt::format("{} {} {}", name_of(tensor.dtype()), tensor.shape(),
                     content_hash({static_cast<const char*>(tensor.data()), bytes}));
}

std::string digest_text(const std::shared_ptr<const Graph>& graph) { return digest_of(*graph); }

std::string digest_text(const auto& plain) { return fmt::format("{}", plain); }

}  // namespace

std::string attribute_digest(const Attribute& attribute) {
  return std::visit([](const auto& held) { return digest_text(held); }, attribute);
}

std::string digest_of(const Graph& graph, std::size_t most_bytes) {
  std::string text =
      fmt::format("{} {} {} {}\n", graph.inputs, graph.outputs, graph.captures, graph.metadata);
  for (const Value& value : graph.values) {
    text += fmt::format("{:?} {} {} {}\n", value.name, value.dtype ? name_of(*value.dtype) : "?",
                        value.shape ? digest_text(*value.shape) : "?",
                        value.constant ? digest_text(*value.constant, most_bytes) : "");
  }
  for (const Node& node : graph.nodes) {
    text += fmt::format("{:?} {:?} {} {:?} {} {} {}\n", node.domain, node.op, node.opset, node.name,
                        node.inputs, node.outputs, node.captures);
    for (const auto& [name, attribute] : node.attributes) {
      text += fmt::format("{:?} {:?}\n", name, attribute_digest(attribute));
    }
  }
  return content_hash(text);
}

}  // namespace foveal
