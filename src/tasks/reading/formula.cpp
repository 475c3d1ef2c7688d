#include "tasks/reading/formula.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>
#include <utility>

namespace foveal::reading {
namespace {

double sigmoid_of(double x, double /*unused*/) { return 1 / (1 + std::exp(-x)); }
double first_of(double x, double /*unused*/) { return x; }
double sum_of(double x, double y) { return x + y; }

const std::map<std::string_view, Term::Apply*>& operations() {
  static const std::map<std::string_view, Term::Apply*> table{
      {"Add", sum_of},
      {"Sum", sum_of},
      {"ReduceSum", sum_of},
      {"Sub", [](double x, double y) { return x - y; }},
      {"Mul", [](double x, double y) { return x * y; }},
      {"Div", [](double x, double y) { return x / y; }},
      {"Mod", [](double x, double y) { return std::fmod(x, y); }},
      {"Pow", [](double x, double y) { return std::pow(x, y); }},
      {"Min", [](double x, double y) { return std::min(x, y); }},
      {"Max", [](double x, double y) { return std::max(x, y); }},
      {"Relu", [](double x, double) { return std::max(x, 0.0); }},
      {"Floor", [](double x, double) { return std::floor(x); }},
      {"Ceil", [](double x, double) { return std::ceil(x); }},
      {"Round", [](double x, double) { return std::nearbyint(x); }},
      {"Neg", [](double x, double) { return -x; }},
      {"Abs", [](double x, double) { return std::abs(x); }},
      {"Reciprocal", [](double x, double) { return 1 / x; }},
      {"Sqrt", [](double x, double) { return std::sqrt(x); }},
      {"Exp", [](double x, double) { return std::exp(x); }},
      {"Log", [](double x, double) { return std::log(x); }},
      {"Softplus", [](double x, double) { return std::log1p(std::exp(x)); }},
      {"Tanh", [](double x, double) { return std::tanh(x); }},
      {"Sin", [](double x, double) { return std::sin(x); }},
      {"Cos", [](double x, double) { return std::cos(x); }},
      {"Sigmoid", sigmoid_of},
      // These follow one element. A softmax rises with its own logit, from 0 to 1.
      {"Softmax", sigmoid_of},
      {"ReduceMax", first_of},
      {kPick, first_of}};
  return table;
}

template <class Value>
double fold_arguments(const Term& term, const Value& value_of) {
  double result = value_of(0);
  if (term.args.size() == 1) {
    // Max and Min take any number of arguments.
    return term.op == "Max" || term.op == "Min" ? result : term.apply(result, 0);
  }
  for (std::size_t i = 1; i < term.args.size(); ++i) result = term.apply(result, value_of(i));
  return result;
}

}  // namespace

TermPtr number(double value) {
  return std::make_shared<Term>(Term{.kind = Term::Kind::constant, .value = value, .freedom = 0});
}

bool is_operation(std::string_view op) { return operations().contains(op); }

TermPtr operation(std::string_view op, std::vector<TermPtr> args, std::int64_t count) {
  const auto found = operations().find(op);
  if (found == operations().end() || args.empty()) return nullptr;
  Term term{.kind = Term::Kind::operation,
            .op = found->first,
            .count = count,
            .args = std::move(args),
            .apply = found->second,
            .is_limit = op == "Relu" || op == "Floor" || op == "Ceil" || op == "Round",
            .freedom = op == kPick ? 1 : 0};
  for (const TermPtr& arg : term.args) term.freedom = std::max(term.freedom, arg->freedom);
  if (term.freedom == 0) {
    return number(fold_arguments(term, [&](std::size_t i) { return term.args[i]->value; }));
  }
  if ((op == "Min" || op == "Max") && term.args.size() == 2) {
    if (term.args[0]->freedom < term.args[1]->freedom) std::swap(term.args[0], term.args[1]);
    term.is_limit = term.args[1]->freedom == 0;
  }
  return std::make_shared<Term>(std::move(term));
}

Formula::Formula(TermPtr root) : root_(std::move(root)) {
  std::unordered_map<const Term*, std::size_t> places;
  const std::function<std::size_t(const Term&)> lay_out = [&](const Term& term) {
    if (const auto found = places.find(&term); found != places.end()) return found->second;
    std::vector<std::size_t> arguments;
    arguments.reserve(term.args.size());
    for (const TermPtr& arg : term.args) arguments.push_back(lay_out(*arg));
    if (term.is_leaf()) leaves_.push_back(&term);
    terms_.push_back(&term);
    arguments_.push_back(std::move(arguments));
    return places[&term] = terms_.size() - 1;
  };
  lay_out(*root_);
}

double Formula::evaluate(const LeafValue& value_of, bool unlimited) const {
  std::vector<double> values(terms_.size());
  for (std::size_t place = 0; place < terms_.size(); ++place) {
    const Term& term = *terms_[place];
    const auto argument = [&](std::size_t i) { return values[arguments_[place][i]]; };
    if (term.kind != Term::Kind::operation) {
      values[place] = term.is_leaf() ? value_of(term) : term.value;
    } else {
      values[place] = unlimited && term.is_limit ? argument(0) : fold_arguments(term, argument);
    }
  }
  return values.back();
}

double Formula::at(double value) const {
  return evaluate([&](const Term& /*leaf*/) { return value; }, true);
}

const Term* Formula::find(std::string_view op) const {
  const auto found = std::find_if(terms_.rbegin(), terms_.rend(), [&](const Term* term) {
    return term->kind == Term::Kind::operation && term->op == op;
  });
  return found == terms_.rend() ? nullptr : *found;
}

bool Formula::has_leaf(Term::Kind kind) const {
  return std::ranges::count(leaves_, kind, &Term::kind) > 0;
}

bool Formula::reads(const Term& leaf) const {
  return std::ranges::any_of(leaves_, [&](const Term* own) { return own->is_same_leaf(leaf); });
}

std::int64_t Formula::softmax_size() const {
  if (const Term* softmax = find("Softmax")) return softmax->count;
  const auto spelled = std::ranges::find_if(terms_, [](const Term* term) {
    return term->op == "ReduceSum" && !term->args.empty() && term->args[0]->op == "Exp";
  });
  return spelled == terms_.end() ? 0 : (*spelled)->count;
}

}  // namespace foveal::reading
