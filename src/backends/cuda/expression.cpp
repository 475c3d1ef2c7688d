#include "backends/cuda/expression.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/convert.h"
#include "core/error.h"

namespace foveal::cuda {
namespace {

using Kind = Expression::Term::Kind;

DType computed(DType stored) {
  return stored == DType::f16 || stored == DType::bf16 ? DType::f32 : stored;
}

int append(std::vector<Expression::Term>& terms, Expression::Term term) {
  terms.push_back(std::move(term));
  return static_cast<int>(terms.size()) - 1;
}

/// Kernel keeps names by reference.
std::string_view operand_name(std::size_t term) {
  static const auto names = [] {
    std::array<std::string, 256> all;
    for (std::size_t index = 0; index < all.size(); ++index) all[index] = fmt::format("e{}", index);
    return all;
  }();
  if (term >= names.size()) fail<Unsupported>("an elementwise operator has too many inputs");
  return names[term];
}

/// The operand that costs most to read: the one with the most distinct bytes.
const View* largest_operand(const Expression& expression, const Shape& shape) {
  const View* largest = nullptr;
  for (const Expression::Term& term : expression.terms) {
    const View& view = term.view;
    if (term.kind != Kind::operand || view.shape != shape) continue;
    bool repeats = false;
    for (std::size_t axis = 0; axis < view.rank(); ++axis) {
      repeats |= view.strides[axis] == 0 && view.shape[axis] > 1;
    }
    if (!repeats && (largest == nullptr || size_of(view.dtype) > size_of(largest->dtype))) {
      largest = &view;
    }
  }
  return largest;
}

int widest_pack(const View& view, int axis) {
  int lanes = size_of(view.dtype) <= 2 ? 8 : 4;
  while (!view.is_vectorizable(axis, lanes)) lanes /= 2;
  return lanes;
}

}  // namespace

int Expression::add_anchor() { return append(terms, {}); }

int Expression::add_operand(View view) {
  return append(terms,
                {.kind = Kind::operand, .type = computed(view.dtype), .view = std::move(view)});
}

int Expression::add_number(double number, DType type) {
  return append(terms, {.kind = Kind::literal, .type = computed(type), .number = number});
}

int Expression::add_constant(Lowering& op, const Tensor& tensor) {
  if (tensor.size() == 1) {
    const double number = to_vector<double>(tensor)[0];
    const bool fits = is_float(tensor.dtype())
                          ? tensor.dtype() != DType::f64 || static_cast<float>(number) == number
                          : std::abs(number) <= INT32_MAX;
    if (fits) return add_number(number, tensor.dtype());
  }
  return add_operand(op.upload(tensor));
}

int Expression::add_call(std::string op, std::vector<int> arguments, DType type) {
  return append(terms, {.kind = Kind::call,
                        .type = computed(type),
                        .op = std::move(op),
                        .arguments = std::move(arguments)});
}

void Expression::then(const Expression& next) {
  const int result = static_cast<int>(terms.size()) - 1;
  std::vector<int> places;
  for (Term term : next.terms) {
    for (int& argument : term.arguments) argument = places[argument];
    places.push_back(term.kind == Kind::anchor ? result : append(terms, std::move(term)));
  }
}

void Expression::map_views(const std::function<View(const View&)>& change) {
  for (Term& term : terms) {
    if (term.kind == Kind::operand) term.view = change(term.view);
  }
}

Order Expression::preferred_order(const Shape& shape) const {
  const View* largest = largest_operand(*this, shape);
  return largest != nullptr ? largest->order() : row_major(shape.size());
}

void attach(Kernel& kernel, const Expression& expression, std::size_t rank, int lanes,
            bool coarse) {
  std::string loads;
  std::string body;
  for (std::size_t index = 0; index < expression.terms.size(); ++index) {
    const Expression::Term& term = expression.terms[index];
    const std::string_view type = device_type(term.type);
    const std::string_view name = operand_name(index);
    std::string value = "v[lane]";
    if (term.kind == Kind::operand) {
      const int last = static_cast<int>(rank) - 1;
      const std::string_view reading = term.view.is_vectorizable(last, lanes) ? "packed"
                                       : term.view.strides[last] == 0         ? "uniform"
                                                                              : "strided";
      kernel.reads(name, term.view);
      loads += fmt::format("  {0} {1}[kCount];\n  read_lanes<Reading::{2}>(a.{1}, index, {1});\n",
                           type, name, reading);
      value = fmt::format("{}[lane]", name);
    } else if (term.kind == Kind::literal) {
      if (is_float(term.type)) {
        kernel.real(name, static_cast<float>(term.number));
      } else {
        kernel.value(name, static_cast<std::int64_t>(term.number));
      }
      value = fmt::format("a.{}", name);
    } else if (term.kind == Kind::call) {
      value = fmt::format("math.{}(t{})", term.op, fmt::join(term.arguments, ", t"));
    }
    body += fmt::format("    [[maybe_unused]] const auto t{} = static_cast<{}>({});\n", index, type,
                        value);
  }
  kernel.code(fmt::format(R"(#include "backends/cuda/device/arithmetic.cuh"
template <int kCount, class V>
FOVEAL_DEVICE void evaluate(const Args& a, const Index<{}>& index, V (&v)[kCount]) {{
  [[maybe_unused]] const Math<{}> math{{a.fault}};
{}#pragma unroll
  for (int lane = 0; lane < kCount; ++lane) {{
{}    v[lane] = static_cast<V>(t{});
  }}
}}
)",
                          rank, coarse, loads, body, expression.terms.size() - 1));
}

Kernel elementwise_kernel(Expression expression, const View& result, const Target& target) {
  const Order order = result.order();
  std::vector<View> views{result.permuted(order)};
  expression.map_views([&](const View& view) {
    return views.emplace_back(view.broadcast_to(result.shape).permuted(order));
  });
  coalesce(views);
  const auto adopt = [&] {
    std::size_t next = 1;
    expression.map_views([&](const View&) { return views[next++]; });
  };

  // Which axes merge depends on sizes, and a kernel for any size must not.
  for (View& view : views) {
    while (!target.specialised && view.rank() < 4) {
      view.shape.insert(view.shape.begin(), 1);
      view.strides.insert(view.strides.begin(), 0);
    }
  }
  adopt();
  const View& y = views[0];
  const int last = static_cast<int>(y.rank()) - 1;
  int lanes = widest_pack(y, last);
  if (!target.specialised && (lanes < 8 || y.dtype != DType::f16)) lanes = 1;

  // Where the input's fastest axis is not the result's, a thread reads packs along the one and
  // writes packs along the other.
  int run = 0;
  std::int64_t abreast = 1;
  const View* source = largest_operand(expression, y.shape);
  if (target.specialised && source != nullptr && source->strides[last] != 1) {
    const auto fastest =
        static_cast<int>(std::ranges::find(source->strides, 1) - source->strides.begin());
    if (fastest < last && widest_pack(*source, fastest) >= 4) {
      run = y.count() > (1 << 22) ? lanes : std::min(lanes, 2);
      abreast = std::gcd(y.shape[last] / run, std::int64_t{8});
      lanes = widest_pack(*source, fastest);
      Order axes = row_major(y.rank());
      std::rotate(axes.begin() + fastest, axes.begin() + fastest + 1, axes.end());
      for (View& view : views) view = view.permuted(axes);
      adopt();
    }
  }

  Kernel kernel("backends/cuda/ops/elementwise.cuh", run > 0 ? "transposing" : "elementwise");
  const DType type = expression.terms.back().type;
  kernel.writes("y", y).constant("kLanes", lanes).constant("kRun", std::max(run, 1));
  kernel.constant("kAbreast", abreast);
  attach(kernel.type("Result", type), expression, y.rank(), lanes, y.dtype == DType::f16);
  kernel.cover(y.count() / lanes / std::max(run, 1));
  return kernel;
}

}  // namespace foveal::cuda
