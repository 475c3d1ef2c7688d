#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/editor.h"

namespace foveal {

class Match;

/// A subgraph to find, written as an expression. This finds SiLU:
///
///     const Pattern x;
///     const Pattern silu("Mul", {x, Pattern("Sigmoid", {x}).read_once()});
///     for (const Match& match : silu.matches(editor, node)) ... match[x] ...
///
/// A pattern that appears twice, like `x`, stands for the same value both times.
class Pattern {
 public:
  using Condition = std::function<bool(const Editor& editor, const Node& node)>;

  /// Any value.
  Pattern();
  /// The first output of ONNX's `op`, whose first inputs match `inputs`: for Add and Mul, in either
  /// order. Attributes and further inputs are for `condition` to check.
  Pattern(std::string_view op, std::vector<Pattern> inputs, Condition condition = {});
  static Pattern either(Pattern first, Pattern second);

  /// The same, where only one node reads the value.
  Pattern read_once() const;

  /// Each way in which `node`, the editor's node in hand, is the pattern's last.
  std::vector<Match> matches(const Editor& editor, const Node& node) const;

 private:
  friend class Match;
  struct Term;

  std::vector<Match> bind(const Editor& editor, ValueId id, const Node* node, Match match) const;
  std::vector<Match> bind_inputs(const Editor& editor, const std::vector<ValueId>& ids,
                                 const Match& match) const;

  std::shared_ptr<const Term> term_;
  bool read_once_ = false;
};

class Match {
 public:
  /// kNoValue for a pattern in an alternative that was not taken.
  ValueId operator[](const Pattern& pattern) const;

 private:
  friend class Pattern;
  std::unordered_map<const Pattern::Term*, ValueId> values_;
};

}  // namespace foveal
