#include "graph/pattern.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace foveal {
namespace {

void add_matches(std::vector<Match>& found, std::vector<Match> more) {
  std::ranges::move(more, std::back_inserter(found));
}

}  // namespace

/// With neither `op` nor `alternatives`, any value.
struct Pattern::Term {
  std::string op;
  std::vector<Pattern> inputs;
  Condition condition;
  std::vector<Pattern> alternatives;
};

Pattern::Pattern() : term_(std::make_shared<Term>()) {}

Pattern::Pattern(std::string_view op, std::vector<Pattern> inputs, Condition condition)
    : term_(
          std::make_shared<Term>(Term{std::string(op), std::move(inputs), std::move(condition)})) {}

Pattern Pattern::either(Pattern first, Pattern second) {
  Pattern pattern;
  pattern.term_ =
      std::make_shared<Term>(Term{.alternatives = {std::move(first), std::move(second)}});
  return pattern;
}

Pattern Pattern::read_once() const {
  Pattern pattern = *this;
  pattern.read_once_ = true;
  return pattern;
}

std::vector<Match> Pattern::matches(const Editor& editor, const Node& node) const {
  return bind(editor, node.outputs[0], &node, {});
}

/// The ways to extend `match` so that this pattern stands for `id`, which `node` makes, if any
/// does.
std::vector<Match> Pattern::bind(const Editor& editor, ValueId id, const Node* node,
                                 Match match) const {
  if (id == kNoValue || (read_once_ && !editor.is_read_once(id))) return {};
  const auto [bound, is_new] = match.values_.emplace(term_.get(), id);
  if (bound->second != id) return {};
  if (!is_new || (term_->op.empty() && term_->alternatives.empty())) return {match};

  std::vector<Match> found;
  for (const Pattern& alternative : term_->alternatives) {
    add_matches(found, alternative.bind(editor, id, node, match));
  }
  if (node == nullptr || !node->is(term_->op) || node->outputs[0] != id ||
      node->inputs.size() < term_->inputs.size() ||
      (term_->condition && !term_->condition(editor, *node))) {
    return found;
  }
  add_matches(found, bind_inputs(editor, node->inputs, match));
  if (node->is("Add") || node->is("Mul")) {
    add_matches(found, bind_inputs(editor, {node->input(1), node->input(0)}, match));
  }
  return found;
}

std::vector<Match> Pattern::bind_inputs(const Editor& editor, const std::vector<ValueId>& ids,
                                        const Match& match) const {
  std::vector<Match> found{match};
  for (std::size_t i = 0; i < term_->inputs.size(); ++i) {
    for (const Match& partial : std::exchange(found, {})) {
      add_matches(found, term_->inputs[i].bind(editor, ids[i], editor.producer(ids[i]), partial));
    }
  }
  return found;
}

ValueId Match::operator[](const Pattern& pattern) const {
  const auto found = values_.find(pattern.term_.get());
  return found == values_.end() ? kNoValue : found->second;
}

}  // namespace foveal
