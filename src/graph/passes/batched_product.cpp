#include "graph/passes/batched_product.h"

#include <set>

#include "graph/passes/sized.h"

namespace foveal {
namespace {

/// The term with its ellipsis spelled out as digits, counted from its last axis.
std::string spelled_out(std::string term, std::size_t rank) {
  const std::size_t at = term.find("...");
  if (at == std::string::npos) return term;
  term.erase(at, 3);
  for (char digit = '0'; term.size() < rank; ++digit) term.insert(at, 1, digit);
  return term;
}

}  // namespace

std::optional<BatchedProduct> BatchedProduct::of(const Editor& editor, const Node& node) {
  if ((!node.is("MatMul") && !node.is("Einsum")) || node.inputs.size() != 2) return std::nullopt;
  std::string equation = node.is("MatMul") ? "...ik,...kj->...ij" : node.get_string("equation");
  std::erase(equation, ' ');
  const std::size_t comma = equation.find(',');
  const std::size_t arrow = equation.find("->");
  if (arrow == std::string::npos || comma > arrow) return std::nullopt;

  const std::array values{node.inputs[0], node.inputs[1], node.outputs[0]};
  std::array terms{equation.substr(0, comma), equation.substr(comma + 1, arrow - comma - 1),
                   equation.substr(arrow + 2)};
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (!is_sized(editor, values[i])) return std::nullopt;
    const std::size_t rank = sizes_of(editor, values[i]).size();
    terms[i] = spelled_out(terms[i], rank);
    if (terms[i].size() != rank || std::set(terms[i].begin(), terms[i].end()).size() != rank) {
      return std::nullopt;
    }
  }
  // For each of the three, the axes that it lacks.
  std::array<std::string, 3> lacking;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    for (const char axis : terms[(i + 1) % 3]) {
      if (terms[i].find(axis) == std::string::npos) lacking[i] += axis;
    }
    if (lacking[i].size() != 1 || terms[(i + 2) % 3].find(lacking[i]) == std::string::npos) {
      return std::nullopt;
    }
  }
  BatchedProduct product{.inputs = {values[0], values[1]},
                         .terms = {terms[0], terms[1]},
                         .result = terms[2],
                         .batch = terms[2],
                         .free = {lacking[1][0], lacking[0][0]},
                         .depth = lacking[2][0]};
  for (const char axis : product.free) std::erase(product.batch, axis);
  const auto depth_of = [&](int side) {
    return sizes_of(editor, values[side])[terms[side].find(product.depth)];
  };
  if (product.batch.empty() || depth_of(0) != depth_of(1)) return std::nullopt;
  return product;
}

Shape perm_between(const std::string& from, const std::string& to) {
  Shape perm;
  for (const char axis : to) perm.push_back(static_cast<std::int64_t>(from.find(axis)));
  return perm;
}

}  // namespace foveal
