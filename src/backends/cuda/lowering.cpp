#include "backends/cuda/lowering.h"

#include <algorithm>
#include <map>
#include <utility>

#include "backends/cuda/expression.h"
#include "backends/cuda/problem.h"
#include "core/convert.h"
#include "core/error.h"
#include "core/scope_exit.h"
#include "graph/ops/op_info.h"

namespace foveal::cuda {
namespace {

std::map<std::string_view, Operator>& registry() {
  static std::map<std::string_view, Operator> operators;
  return operators;
}

const Shape& known_shape(const Value& value) {
  if (!value.shape) throw NeedsData{};
  return *value.shape;
}

}  // namespace

void Lowering::launch(Kernel kernel) {
  if (collected_ == nullptr) {
    submit(std::move(kernel));
  } else if (!kernel.is_empty()) {
    collected_->push_back(std::move(kernel));
  }
}

std::vector<Kernel> Lowering::collect(const std::function<void()>& work) {
  std::vector<Kernel> kernels;
  const ScopeExit restore(
      [this, outer = std::exchange(collected_, &kernels)] { collected_ = outer; });
  work();
  return kernels;
}

void Lowering::solve(const std::shared_ptr<const Problem>& problem) {
  Choice choice = choice_for(*this, problem);
  for (Kernel& kernel : choice.candidates.front().kernels) launch(std::move(kernel));
}

bool Lowering::has_output(std::size_t index) const {
  return index < node().outputs.size() && node().outputs[index] != kNoValue;
}

const Shape& Lowering::input_shape(std::size_t index) const {
  return known_shape(input_value(index));
}

const Shape& Lowering::output_shape(std::size_t index) const {
  return known_shape(output_value(index));
}

const Tensor* Lowering::constant(std::size_t index) const {
  if (!has_input(index)) return nullptr;
  const std::optional<Tensor>& tensor = input_value(index).constant;
  return tensor ? &*tensor : nullptr;
}

std::vector<std::int64_t> Lowering::ints(std::string_view attribute) {
  const std::size_t index = setting_input(node(), attribute);
  return has_input(index) ? to_vector<std::int64_t>(host_input(index)) : node().get_ints(attribute);
}

View Lowering::upload(const Tensor& tensor, std::optional<DType> dtype) {
  const DType stored = dtype.value_or(tensor.dtype());
  return upload(
      Packed{tensor, "", stored, tensor.shape(), [=] { return convert(tensor, stored); }});
}

void Lowering::copy(const View& from, const View& to) {
  Expression expression;
  expression.add_operand(from);
  launch(elementwise_kernel(expression, to, target()));
}

void Lowering::fill(const View& to, double number) {
  Expression expression;
  expression.add_constant(*this, convert(make_tensor<double>({number}, {}), to.dtype));
  launch(elementwise_kernel(expression, to, target()));
}

View Lowering::dense(const View& view, const Order& order, std::optional<DType> dtype) {
  const DType wanted = dtype.value_or(view.dtype);
  if (wanted == view.dtype && view.is_dense(order)) return view;
  View result = scratch(wanted, view.shape, order);
  copy(view, result);
  return result;
}

View Lowering::reshape(const View& view, const Shape& shape) {
  if (std::optional<View> free = view.reshaped(shape)) return std::move(*free);
  // A copy that keeps its order and gives an image its channels last spares a convolution another.
  const std::optional<View> closed_up =
      View::over(std::make_shared<Buffer>(), view.dtype, view.shape, view.order()).reshaped(shape);
  const bool keeps_order =
      closed_up && shape.size() == 4 && shape[1] > 1 && closed_up->is_dense(channels_last(4));
  return reshape(dense(view, keeps_order ? view.order() : row_major(view.rank())), shape);
}

RegisterOperators::RegisterOperators(std::initializer_list<Operator> operators) noexcept {
  for (const Operator& entry : operators) registry().emplace(entry.name, entry);
}

const Operator& find_operator(const Node& node) {
  const auto found = registry().find(node.domain.empty() ? node.op : node.domain + "." + node.op);
  if (found == registry().end()) fail<Unsupported>("there is no GPU kernel for {}", node.op);
  for (const auto& attribute : node.attributes) {
    if (std::ranges::count(found->second.attributes, attribute.first) == 0) {
      fail<Unsupported>("the GPU kernel does not know attribute {}", attribute.first);
    }
  }
  return found->second;
}

bool has_lowering(const Node& node) {
  try {
    find_operator(node);
    return true;
  } catch (const Unsupported&) {
    return false;
  }
}

std::vector<const Operator*> all_operators() {
  std::vector<const Operator*> operators;
  for (const auto& entry : registry()) operators.push_back(&entry.second);
  return operators;
}

}  // namespace foveal::cuda
