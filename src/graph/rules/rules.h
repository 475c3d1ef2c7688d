#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "graph/shape_rules.h"

// The parts of infer_by_rule().
namespace foveal::rules {

using Ints = std::vector<std::int64_t>;

struct Rule {
  /// Of the first output. The first input is never null.
  std::optional<Shape> (*shape)(const Node& node, Operands inputs) = nullptr;
  /// Default: the first input's.
  std::optional<DType> dtype;
  /// Sets what the two above do not.
  void (*finish)(const Node& node, Operands inputs, std::span<Value> outputs) = nullptr;
};

struct Table {
  std::unordered_map<std::string_view, Rule> rules;

  void add(std::initializer_list<std::string_view> ops, const Rule& rule) {
    for (const std::string_view op : ops) rules.emplace(op, rule);
  }
};

void add_layers(Table& table);
void add_movement(Table& table);
void add_selection(Table& table);

bool is_known(const Shape& shape);
/// Both are known, and not equal.
bool differ(std::int64_t a, std::int64_t b);
/// Maps kUnknownSize to -1, and throws InvalidInput for any other negative size.
std::int64_t checked_size(std::int64_t size);
/// The sizes that an input lists, with kUnknownSize for those that only a run gives.
std::optional<Ints> listed_sizes(Operands inputs, std::size_t index);
/// The same as a shape.
std::optional<Shape> listed_shape(Operands inputs, std::size_t index);
/// A list that later opsets turned from an attribute into the second input. Empty if it is left
/// out, and nothing if only a run gives it.
std::optional<Ints> attribute_or_input(const Node& node, Operands inputs, std::string_view name);

std::optional<Shape> same_shape(const Node& node, Operands inputs);
/// Rule::finish for a second output of indices.
void with_indices(const Node& node, Operands inputs, std::span<Value> outputs);

}  // namespace foveal::rules
