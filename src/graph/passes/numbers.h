#pragma once

#include <cmath>

#include "graph/pattern.h"

// Patterns for arithmetic with a known number.
namespace foveal {

/// `id` is a constant that holds `number`, as nearly as its type or five written digits allow.
inline bool holds_number(const Editor& editor, ValueId id, double number) {
  const std::optional<double> held = editor.scalar(id);
  if (!held) return false;
  const double tolerance = editor.graph()[id].dtype == DType::f16 ? 0x1p-11 : 2e-5;
  return std::abs(*held - number) <= tolerance * std::abs(number);
}

/// `op(x, number)`, or for Add and Mul also `op(number, x)`.
inline Pattern with_number(std::string_view op, const Pattern& x, double number) {
  return {op, {x, Pattern()}, [number](const Editor& editor, const Node& node) {
            const bool commutes = node.is("Add") || node.is("Mul");
            return holds_number(editor, node.inputs[1], number) ||
                   (commutes && holds_number(editor, node.inputs[0], number));
          }};
}

inline Pattern times_number(const Pattern& x, double number) {
  return Pattern::either(with_number("Mul", x, number), with_number("Div", x, 1 / number));
}

inline Pattern square_of(const Pattern& x) {
  return Pattern::either(with_number("Pow", x, 2), Pattern("Mul", {x, x}));
}

}  // namespace foveal
