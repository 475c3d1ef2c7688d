#include <onnx/defs/schema.h>

#include <algorithm>
#include <map>

#include "core/error.h"
#include "graph/onnx/proto.h"
#include "graph/ops/shape_rules.h"

namespace foveal {
namespace {

/// Shows a node to libonnx. Attributes and constants are converted only when they are asked for.
class Context final : public onnx::InferenceContext {
 public:
  Context(const Node& node, Operands inputs)
      : node_(node),
        inputs_(inputs),
        input_types_(inputs.size()),
        output_types_(node.outputs.size()) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] != nullptr) write_type(*inputs[i], input_types_[i]);
    }
  }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end()) return nullptr;
    const auto [entry, is_new] = attributes_.try_emplace(name);
    if (is_new) entry->second = make_attribute(name, found->second);
    return &entry->second;
  }

  const onnx::TypeProto* getInputType(std::size_t index) const override {
    return operand(inputs_, index) == nullptr ? nullptr : &input_types_[index];
  }

  const onnx::TensorProto* getInputData(std::size_t index) const override {
    const Value* input = operand(inputs_, index);
    if (input == nullptr || !input->constant) return nullptr;
    const auto [entry, is_new] = constants_.try_emplace(index);
    if (is_new) write_tensor(*input->constant, entry->second);
    return &entry->second;
  }

  std::size_t getNumInputs() const override { return inputs_.size(); }
  std::size_t getNumOutputs() const override { return output_types_.size(); }
  onnx::TypeProto* getOutputType(std::size_t index) override { return &output_types_.at(index); }

  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string& /*name*/) override {
    return nullptr;
  }
  const onnx::SparseTensorProto* getInputSparseData(std::size_t /*index*/) const override {
    return nullptr;
  }
  const onnx::TensorShapeProto* getSymbolicInput(std::size_t /*index*/) const override {
    return nullptr;
  }

 private:
  const Node& node_;
  Operands inputs_;
  std::vector<onnx::TypeProto> input_types_;
  std::vector<onnx::TypeProto> output_types_;
  mutable std::map<std::string, onnx::AttributeProto> attributes_;
  mutable std::map<std::size_t, onnx::TensorProto> constants_;
};

const onnx::OpSchema* schema_of(const Node& node) {
  return onnx::OpSchemaRegistry::Schema(node.op, node.opset, node.domain);
}

}  // namespace

void infer_by_schema(const Node& node, Operands inputs, std::span<Value> outputs) {
  const onnx::OpSchema* schema = schema_of(node);
  if (schema == nullptr) return;
  Context context(node, inputs);
  try {
    schema->GetTypeAndShapeInferenceFunction()(context);
  } catch (const std::exception& error) {
    // libonnx also fails on an input that is no tensor, or whose type is not known yet.
    const auto is_untyped = [](const Value* input) { return input != nullptr && !input->dtype; };
    if (std::ranges::any_of(inputs, is_untyped)) return;
    fail("{}", tidy_message(error.what()));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const onnx::TypeProto& type = *context.getOutputType(i);
    for (const auto& dimension : type.tensor_type().shape().dim()) {
      if (dimension.dim_value() < 0) fail("its output would have a negative size");
    }
    read_type(type, outputs[i]);
  }
}

void check_input_types(const Node& node, Operands inputs) {
  const onnx::OpSchema* schema = node.inputs.size() < 2 ? nullptr : schema_of(node);
  if (schema == nullptr || schema->inputs().empty()) return;
  const auto& formals = schema->inputs();
  std::map<std::string_view, DType> bound;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const auto& formal = formals[std::min(i, formals.size() - 1)];
    if (inputs[i] == nullptr || !inputs[i]->dtype || !formal.GetIsHomogeneous()) continue;
    const DType dtype = *inputs[i]->dtype;
    const DType first = bound.emplace(formal.GetTypeStr(), dtype).first->second;
    if (first != dtype) {
      fail("{}: its inputs mix {} and {}", node.label(), name_of(first), name_of(dtype));
    }
  }
}

}  // namespace foveal
