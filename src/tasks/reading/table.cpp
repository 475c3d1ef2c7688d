#include "tasks/reading/table.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <utility>

#include "tasks/reading/evidence.h"

namespace foveal::reading {
namespace {

/// Early enough to be on the first level of a grid, and off its diagonal.
constexpr double kTypicalRow = 0.1379;
/// A logit at which a sigmoid has all but reached its end.
constexpr double kLargeLogit = 20;
constexpr int kDraws = 12;

struct Extent {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();

  /// A NaN comes from a draw that no layer would give, such as a negative under a root.
  void add(double value) {
    if (std::isnan(value)) return;
    low = std::min(low, value);
    high = std::max(high, value);
  }
};

/// What the formula gives when its leaves are extreme.
Extent extent_of(const Formula& formula) {
  Extent extent;
  std::minstd_rand random;
  for (int draw = 0; draw < kDraws; ++draw) {
    extent.add(formula.evaluate([&](const Term& /*leaf*/) {
      const bool is_high = draw < 2 ? draw == 0 : random() % 16 < 8;
      return is_high ? kLargeLogit : -kLargeLogit;
    }));
  }
  return extent;
}

/// How many values arithmetic on a position gives, as `index % classes` does. Along an axis whose
/// size the data sets, that is 0 for a remainder and otherwise -1.
std::int64_t places_of(const Formula& formula) {
  const std::int64_t count = formula.leaves()[0]->count;
  if (count < 0) return formula.has("Mod") ? 0 : -1;
  // A remainder is largest at the last place of a whole table, and a quotient too.
  Extent extent;
  for (const std::int64_t place : {std::int64_t{0}, count - 1}) {
    extent.add(formula.evaluate([&](const Term& /*leaf*/) { return static_cast<double>(place); }));
  }
  const double places = extent.high - extent.low + 1;
  return std::isfinite(places) ? static_cast<std::int64_t>(std::min(places, 1e15)) : -1;
}

bool is_linear(const Formula& formula) {
  return std::ranges::all_of(formula.terms(), [](const Term* term) {
    if (term->kind != Term::Kind::operation) return true;
    if (term->op == "Mul") return term->args[0]->freedom < 2 || term->args.back()->freedom < 2;
    if (term->op == "Div") return term->args.back()->freedom < 2;
    return term->op == "Add" || term->op == "Sub" || term->op == "ReduceMax" || term->op == kPick;
  });
}

}  // namespace

const Term* TracedColumn::layer() const {
  const auto found = std::ranges::find(formula.leaves(), Term::Kind::layer, &Term::kind);
  return found == formula.leaves().end() ? nullptr : *found;
}

bool TracedColumn::has_same_layer(const TracedColumn& other) const {
  return layer() != nullptr && other.layer() != nullptr && layer()->node == other.layer()->node;
}

TracedColumn identify(Formula formula) {
  const std::vector<const Term*>& leaves = formula.leaves();
  if (leaves.empty()) return {std::move(formula), Role::constant, 0};
  const auto is_only = [&](Term::Kind kind) {
    return std::ranges::count(leaves, kind, &Term::kind) == std::ssize(leaves);
  };
  Role role = Role::unknown;
  std::int64_t count = 0;
  if (is_only(Term::Kind::class_index)) {
    role = Role::class_id;
  } else if (is_only(Term::Kind::row_index)) {
    role = Role::row_id;
  } else if (is_only(Term::Kind::position)) {
    role = Role::position;
    count = places_of(formula);
  } else if (const Extent extent = extent_of(formula); extent.low == extent.high) {
    role = Role::constant;
  } else if (extent.low < extent.high && extent.low >= 0 && extent.high <= 1 + 1e-3 &&
             !(is_only(Term::Kind::layer) && is_linear(formula))) {
    // A linear function of a layer has no bounds, however small its slope.
    role = Role::probability;
  } else if (is_only(Term::Kind::layer)) {
    // D-FINE adds a second layer's estimate of a box's quality to its logits.
    role = leaves.size() <= 2 && is_linear(formula) ? Role::raw : Role::computed;
  }
  return {std::move(formula), role, count};
}

Table::Table(Evidence& evidence, int output, std::optional<int> column_axis)
    : Table(evidence, output, column_axis, evidence.shape(output).size() > 2) {}

Table::Table(Evidence& evidence, int output, std::optional<int> column_axis, bool has_batch)
    : evidence_(&evidence),
      output_(output),
      column_axis_(column_axis),
      has_batch_(has_batch),
      row_shape_(evidence.shape(output)) {
  if (column_axis) {
    const std::int64_t width = std::exchange(row_shape_.at(*column_axis), 1);
    width_ = static_cast<int>(std::min<std::int64_t>(width, std::numeric_limits<int>::max()));
    is_columns_first_ = *column_axis + 1 < std::ssize(row_shape_);
  }
  if (has_batch) row_shape_.at(0) = 1;
  for (const std::int64_t size : row_shape_) rows_ = size < 0 || rows_ < 0 ? -1 : rows_ * size;
}

std::optional<Table> Table::beside(int other) const {
  const auto rank = static_cast<int>(evidence_->shape(other).size());
  const int first = has_batch_ ? 1 : 0;
  if (other == output_ || rank <= first || rank > first + 2) return std::nullopt;
  std::vector<Table> views;
  if (rank == first + 1) {
    views.push_back({*evidence_, other, std::nullopt, has_batch_});
  } else {
    views.push_back({*evidence_, other, rank - 1, has_batch_});
    views.push_back({*evidence_, other, first, has_batch_});
  }
  for (const Table& view : views) {
    if (view.width_ > 0 && view.rows_ == rows_) return view;
  }
  // The shape rules may know one output's rows and not another's. A lone row is a count.
  const Table& view = views[0];
  const bool may_agree = view.rows_ < 0 || (rows_ < 0 && view.rows_ > 1);
  return may_agree && view.width_ > 0 ? std::optional(view) : std::nullopt;
}

const std::string& Table::name() const { return evidence_->name(output_); }

const TracedColumn& Table::column(int index) const {
  auto found = columns_.find(index);
  if (found == columns_.end()) {
    found = columns_.emplace(index, identify(formula(index, kTypicalRow))).first;
  }
  return found->second;
}

Formula Table::formula(int column, double fraction) const {
  const auto rows = static_cast<double>(std::max<std::int64_t>(rows_, 0));
  Index index = unravel(static_cast<std::int64_t>(fraction * rows), row_shape_);
  if (column_axis_) index[*column_axis_] = column;
  return evidence_->tracer().trace(output_, std::move(index), fraction);
}

}  // namespace foveal::reading
