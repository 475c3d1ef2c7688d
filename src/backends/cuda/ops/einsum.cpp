// Einsum as strides: one operand is a view or a sum, and two are one batched matrix product.
#include <algorithm>
#include <string>
#include <vector>

#include "backends/cuda/ops/axes.h"
#include "backends/cuda/ops/matmul.h"
#include "backends/cuda/ops/reduce.h"
#include "core/error.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

constexpr std::string_view kEllipsis = "...";

/// A letter an axis. The axes under an ellipsis get control characters, counted from the last.
struct Equation {
  std::vector<std::string> inputs;
  std::string output;
};

std::string expand(std::string term, std::size_t rank) {
  const std::size_t at = term.find(kEllipsis);
  if (at != std::string::npos && rank + kEllipsis.size() >= term.size()) {
    std::string hidden;
    for (std::size_t left = rank + kEllipsis.size() - term.size(); left > 0; --left) {
      hidden += static_cast<char>(left);
    }
    term.replace(at, kEllipsis.size(), hidden);
  }
  if (term.size() != rank) fail("the equation's term \"{}\" does not fit rank {}", term, rank);
  return term;
}

Equation read_equation(const Lowering& op) {
  std::string text = op.node().get_string("equation");
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow);
  if (std::ranges::count(left, ',') + 1 != std::ssize(op.node().inputs)) {
    fail("the equation \"{}\" does not fit {} inputs", text, op.node().inputs.size());
  }
  Equation equation;
  for (std::size_t begin = 0; begin <= left.size();) {
    const std::size_t end = std::min(left.find(',', begin), left.size());
    const std::size_t rank = op.input_shape(equation.inputs.size()).size();
    equation.inputs.push_back(expand(left.substr(begin, end - begin), rank));
    begin = end + 1;
  }
  std::string output(kEllipsis);
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (std::ranges::count(left, letter) == 1) output += letter;
  }
  if (arrow != std::string::npos) output = text.substr(arrow + 2);
  equation.output = expand(output, op.output_shape(0).size());
  return equation;
}

/// `view` with an axis for each of `labels`, of size 1 where `term` lacks it. A label that `term`
/// repeats is a diagonal.
View over_labels(const View& view, const std::string& term, const std::string& labels) {
  View result = view;
  result.shape.assign(labels.size(), 1);
  result.strides.assign(labels.size(), 0);
  for (std::size_t axis = 0; axis < term.size(); ++axis) {
    if (view.shape[axis] != view.shape[term.find(term[axis])]) {
      fail("the axes of a diagonal of {} differ in size", shape_text(view.shape));
    }
    const std::size_t place = labels.find(term[axis]);
    result.shape[place] = view.shape[axis];
    result.strides[place] += view.strides[axis];
  }
  return result;
}

/// The longest of the first `count` axes that `factor` has and `other` lacks, or else `spare`.
int matrix_axis(const View& factor, const View& other, int count, int spare) {
  int best = spare;
  for (int axis = 0; axis < count; ++axis) {
    if (other.shape[axis] == 1 && factor.shape[axis] > factor.shape[best]) best = axis;
  }
  return best;
}

/// `a` and `b` have the axes of `y`, and then those that are summed over.
void contract(Lowering& op, View a, View b, View y) {
  const auto kept = static_cast<int>(y.rank());
  Shape summed;
  for (std::size_t axis = kept; axis < a.rank(); ++axis) {
    summed.push_back(a.shape[axis] == 1 ? b.shape[axis] : a.shape[axis]);
  }
  for (View* factor : {&a, &b}) {
    Shape shape(factor->shape.begin(), factor->shape.begin() + kept);
    Shape flat = shape;
    shape.insert(shape.end(), summed.begin(), summed.end());
    // The two spare axes stand in as rows or columns for a factor that has none.
    flat.insert(flat.end(), {1, 1, element_count(summed)});
    *factor = op.reshape(factor->broadcast_to(shape), flat);
  }
  y = with_axis(with_axis(y, kept), kept);

  const int rows = matrix_axis(a, b, kept, kept);
  const int columns = matrix_axis(b, a, kept, kept + 1);
  Order batch = row_major(y.rank());
  std::erase_if(batch, [&](int axis) { return axis == rows || axis == columns; });
  const auto arranged = [&](const View& view, std::initializer_list<int> last) {
    Order order = batch;
    order.insert(order.end(), last);
    return view.permuted(order);
  };
  const int depth = kept + 2;
  batched_matmul(op, without_axis(arranged(a, {columns, rows, depth}), kept),
                 without_axis(arranged(b, {rows, depth, columns}), kept),
                 arranged(y, {rows, columns}));
}

void lower_einsum(Lowering& op) {
  if (op.node().inputs.size() > 2) fail<Unsupported>("it has more than two inputs");
  const Equation equation = read_equation(op);
  std::string labels = equation.output;
  for (const std::string& term : equation.inputs) {
    for (const char label : term) {
      if (labels.find(label) == std::string::npos) labels += label;
    }
  }
  const View a = over_labels(op.input(0), equation.inputs[0], labels);
  const auto kept = static_cast<int>(equation.output.size());
  if (equation.inputs.size() == 2) {
    contract(op, a, over_labels(op.input(1), equation.inputs[1], labels), op.output(0));
  } else if (labels == equation.output) {
    op.alias(0, a);
  } else {
    View y = op.output(0);
    while (y.rank() < a.rank()) y = with_axis(y, kept);
    reduce(op, kSum, a, trailing_axes(kept, a.rank()), y);
  }
}

const RegisterOperators kOperators{{"Einsum", {"equation"}, lower_einsum, "more than two inputs"}};

}  // namespace
}  // namespace foveal::cuda
