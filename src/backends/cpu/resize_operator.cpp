// host_resize() as a custom operator of ONNX Runtime, and the rewrite that puts it in a graph.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "backends/cpu/host_resize.h"
#include "backends/cpu/rewrites.h"
#include "backends/cpu/runtime.h"
#include "core/convert.h"
#include "graph/interpolation.h"
#include "graph/passes/quantization.h"
#include "graph/passes/typed_pass.h"

namespace foveal::cpu {
namespace {

constexpr const char* kDomain = "foveal.cpu";
/// The image, then Resize's region, scales and sizes.
constexpr std::array kInputTypes{
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64};

/// Exceptions must not cross ONNX Runtime's C interface.
template <class Body>
OrtStatus* as_status(Body body) {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return ort().CreateStatus(ORT_FAIL, error.what());
  }
}

Node read_node(const OrtKernelInfo* info) {
  const auto found = [](OrtStatus* status) {
    ort().ReleaseStatus(status);
    return status == nullptr;
  };
  Node node{.op = "Resize"};
  for (const char* name : {"antialias", "exclude_outside", "opset"}) {
    std::int64_t value = 0;
    if (found(ort().KernelInfoGetAttribute_int64(info, name, &value)))
      node.attributes[name] = value;
  }
  for (const char* name : {"cubic_coeff_a", "extrapolation_value"}) {
    float value = 0;
    if (found(ort().KernelInfoGetAttribute_float(info, name, &value)))
      node.attributes[name] = value;
  }
  std::size_t size = 0;
  for (const char* name :
       {"coordinate_transformation_mode", "keep_aspect_ratio_policy", "mode", "nearest_mode"}) {
    if (!found(ort().KernelInfoGetAttribute_string(info, name, nullptr, &size))) continue;
    std::vector<char> text(size);
    check(ort().KernelInfoGetAttribute_string(info, name, text.data(), &size));
    node.attributes[name] = std::string(text.data());
  }
  if (found(ort().KernelInfoGetAttributeArray_int64(info, "axes", nullptr, &size)) && size > 0) {
    std::vector<std::int64_t> axes(size);
    check(ort().KernelInfoGetAttributeArray_int64(info, "axes", axes.data(), &size));
    node.attributes["axes"] = axes;
  }
  node.opset = static_cast<int>(node.get_int("opset"));
  return node;
}

void compute(const Node& node, OrtKernelContext* context) {
  std::vector<Tensor> inputs;
  for (std::size_t i = 0; i < kInputTypes.size(); ++i) {
    const OrtValue* value = nullptr;
    check(ort().KernelContext_GetInput(context, i, &value));
    inputs.push_back(tensor_of(value, "an input"));
  }
  const Tensor result = host_resize(node, inputs);
  OrtValue* output = nullptr;
  check(ort().KernelContext_GetOutput(context, 0, result.shape().data(), result.shape().size(),
                                      &output));
  if (result.size() > 0)
    std::memcpy(tensor_of(output, "the output").data(), result.data(), result.bytes());
}

OrtCustomOp describe_operator() {
  using Op = const OrtCustomOp*;
  const auto required = [](Op, std::size_t) { return INPUT_OUTPUT_REQUIRED; };
  OrtCustomOp op{};
  op.version = 16;  // The first in which a kernel returns its errors.
  op.GetName = [](Op) { return "Resize"; };
  op.GetExecutionProviderType = [](Op) { return "CPUExecutionProvider"; };
  op.GetInputTypeCount = [](Op) { return kInputTypes.size(); };
  op.GetInputType = [](Op, std::size_t index) { return kInputTypes[index]; };
  op.GetInputCharacteristic = required;
  op.GetInputMemoryType = [](Op, std::size_t) { return OrtMemTypeDefault; };
  op.GetOutputTypeCount = [](Op) { return std::size_t{1}; };
  op.GetOutputType = [](Op, std::size_t) { return kInputTypes[0]; };
  op.GetOutputCharacteristic = required;
  op.CreateKernelV2 = [](Op, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
    return as_status([&] { *kernel = new Node(read_node(info)); });
  };
  op.KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
    return as_status([&] { compute(*static_cast<const Node*>(kernel), context); });
  };
  op.KernelDestroy = [](void* kernel) { delete static_cast<Node*>(kernel); };
  return op;
}

/// The scale of each axis that the node names. Nothing if that is not known before it runs.
std::optional<std::vector<double>> scales_of(const Node& node, Operands inputs) {
  const Value* scales = operand(inputs, interpolation::scales_input(node));
  if (scales != nullptr && !scales->constant) return std::nullopt;
  if (scales != nullptr && scales->constant->size() > 0)
    return to_vector<double>(*scales->constant);
  const auto sizes = constant_ints(inputs, 3);
  const std::optional<Shape>& from = inputs[0]->shape;
  if (!sizes || !from || node.has("axes") || sizes->size() != from->size()) return std::nullopt;
  std::vector<double> ratios;
  for (std::size_t i = 0; i < sizes->size(); ++i) {
    if ((*from)[i] < 1) return std::nullopt;
    ratios.push_back(static_cast<double>((*sizes)[i]) / static_cast<double>((*from)[i]));
  }
  return ratios;
}

bool is_safe_in_runtime(const Node& node, Operands inputs) {
  const bool is_nearest = node.get_string("mode", "nearest") == "nearest";
  // The specification does not say how to round blended integers.
  if (!is_nearest && !is_float(inputs[0]->dtype.value_or(DType::f32))) return true;
  if (interpolation::transform_of(node) == "tf_crop_and_resize") return false;
  // With sizes, a size that stays has a scale of 1.
  if (!is_nearest && node.input(3) != kNoValue) return true;
  const auto scales = scales_of(node, inputs);
  return scales && std::ranges::all_of(*scales, [&](double scale) {
           // A scale under 1.5 leaves a size of 2 as it is.
           return is_nearest ? scale == std::floor(scale) : scale <= 1 || scale >= 1.5;
         });
}

void take_over(Editor& editor, Node& node, Operands inputs) {
  if (is_safe_in_runtime(node, inputs)) return;
  node.inputs.resize(kInputTypes.size(), kNoValue);
  for (std::size_t i = 1; i < kInputTypes.size(); ++i) {
    const DType dtype = dtype_from_onnx(kInputTypes[i]).value();
    node.inputs[i] = node.inputs[i] == kNoValue ? editor.constant(Tensor(dtype, {0}))
                                                : cast(editor, node.inputs[i], dtype);
  }
  node.attributes["opset"] = std::int64_t{node.opset};
  node.op = "Resize";
  node.domain = kDomain;
  node.opset = 1;
}

}  // namespace

OrtCustomOpDomain* host_resize_domain() {
  static const OrtCustomOp op = describe_operator();
  static OrtCustomOpDomain* const domain = [] {
    OrtCustomOpDomain* made = nullptr;
    check(ort().CreateCustomOpDomain(kDomain, &made));
    check(ort().CustomOpDomain_Add(made, &op));
    return made;
  }();
  return domain;
}

void take_over_resizes(Graph& graph) {
  TypedPass{[](const Node& node) { return node.is("Resize") || node.is("Upsample"); }, take_over}
      .run(graph);
}

}  // namespace foveal::cpu
