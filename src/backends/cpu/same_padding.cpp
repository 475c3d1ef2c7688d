#include <algorithm>
#include <cfloat>
#include <cmath>

#include "backends/cpu/rewrites.h"
#include "core/convert.h"
#include "graph/passes/quantization.h"
#include "graph/passes/typed_pass.h"

namespace foveal::cpu {
namespace {

bool is_pool(const Node& node) {
  return node.is("MaxPool") || node.is("AveragePool") || node.is("LpPool");
}

bool pads_to_same(const Node& node) {
  const bool slides =
      is_pool(node) || node.is("Conv") || node.is("ConvInteger") || node.is("QLinearConv");
  return slides && node.get_string("auto_pad", "NOTSET").starts_with("SAME");
}

/// A window along one axis of the input.
struct Slide {
  std::int64_t axis;
  /// From its first tap to its last.
  std::int64_t reach;
  std::int64_t stride;
  /// 1 if the odd element of padding goes in front.
  std::int64_t lower;

  /// The padding on both sides together, for an axis of this size.
  std::int64_t total(std::int64_t size) const {
    return std::max<std::int64_t>(reach - 1 - (size - 1) % stride, 0);
  }
  std::int64_t before(std::int64_t size) const { return (total(size) + lower) / 2; }
};

/// Where the padding depends on a size that is open, the node runs with a stride of 1 and the
/// most padding, which is that for a size of 1. These are the results that its stride would give.
ValueId strided_positions(Editor& editor, ValueId x, const Slide& slide) {
  const auto with = [&](const char* op, ValueId a, std::int64_t b) {
    return editor.add(op, {a, editor.ints({b})});
  };
  const ValueId last = with("Sub", with("Gather", editor.add("Shape", {x}), slide.axis), 1);
  const ValueId steps = with("Div", last, slide.stride);
  const ValueId rest = editor.add("Sub", {last, with("Mul", steps, slide.stride)});
  const ValueId lacking = editor.add("Sub", {editor.ints({slide.reach - 1}), rest});
  // Old opsets have neither Range nor a Max of integers.
  const ValueId total = with("Div", editor.add("Add", {lacking, editor.add("Abs", {lacking})}), 2);
  const ValueId ones = editor.add("ConstantOfShape", {with("Add", steps, 1)},
                                  {{"value", make_tensor(std::vector{1.0F})}});
  const ValueId range = with("Reshape", editor.add("NonZero", {ones}), -1);
  return editor.add("Sub", {with("Add", with("Mul", range, slide.stride), slide.before(1)),
                            with("Div", with("Add", total, slide.lower), 2)});
}

/// A dilated pooling whose padding is as wide as its undilated window, which ONNX Runtime refuses.
ValueId pool_after_padding(Editor& editor, Node pool, DType dtype) {
  const Shape spatial = pool.get_ints("pads");
  pool.attributes.erase("pads");
  const auto middle = spatial.begin() + std::ssize(spatial) / 2;
  Shape pads{0, 0};
  pads.insert(pads.end(), spatial.begin(), middle);
  pads.insert(pads.end(), 2, 0);
  pads.insert(pads.end(), middle, spatial.end());
  const DType wide = dtype == DType::f64 ? dtype : DType::f32;
  const auto pooled = [&](ValueId source) {
    const float fill = pool.is("MaxPool") ? -INFINITY : 0;
    if (editor.opset() < 11) {
      pool.inputs = {editor.add("Pad", {source}, {{"pads", pads}, {"value", fill}})};
    } else {
      // Naming the axes keeps ONNX Runtime from folding the padding back into the node.
      std::vector inputs{source, editor.ints(pads), editor.number(fill, wide)};
      if (editor.opset() >= 18) inputs.push_back(editor.ints(all_axes(pads.size() / 2)));
      pool.inputs = {editor.add("Pad", inputs)};
    }
    return editor.add_copy(pool)[0];
  };
  const ValueId x = cast(editor, pool.inputs[0], wide);
  ValueId y = pooled(x);
  if (pool.is("AveragePool") && pool.get_int("count_include_pad", 0) == 0) {
    const ValueId share =
        pooled(editor.add("Expand", {editor.number(1, wide), editor.add("Shape", {x})}));
    y = editor.add("Div", {y, editor.add("Max", {share, editor.number(FLT_MIN, wide)})});
  }
  return cast(editor, y, dtype);
}

/// Empty if it is not known.
Shape window_of(const Node& node, Operands inputs) {
  const Value* weights = operand(inputs, node.is("QLinearConv") ? 3 : 1);
  if (weights == nullptr || !weights->shape || weights->shape->size() < 3) {
    return node.get_ints("kernel_shape");
  }
  return node.get_ints("kernel_shape", Shape(weights->shape->begin() + 2, weights->shape->end()));
}

void spell_out(Editor& editor, Node& node, Operands inputs) {
  const Shape window = window_of(node, inputs);
  const std::size_t count = window.size();
  Shape strides = node.get_ints("strides", Shape(count, 1));
  const Shape dilations = node.get_ints("dilations", Shape(count, 1));
  const Shape sizes = inputs[0]->shape.value_or(Shape(count + 2, -1));
  if (strides.size() != count || dilations.size() != count || sizes.size() != count + 2) return;
  bool is_plain = true;
  for (std::size_t i = 0; i < count; ++i) {
    const auto [low, high] = std::minmax({window[i], strides[i], dilations[i]});
    if (low < 1 || high > 1 << 30) return;
    is_plain = is_plain && dilations[i] == 1 && strides[i] <= window[i];
  }
  if (is_plain) return;

  Shape pads(2 * count);
  std::vector<Slide> open;
  bool is_too_wide = false;
  for (std::size_t i = 0; i < count; ++i) {
    const Slide slide{.axis = static_cast<std::int64_t>(i) + 2,
                      .reach = (window[i] - 1) * dilations[i] + 1,
                      .stride = strides[i],
                      .lower = node.get_string("auto_pad") == "SAME_LOWER" ? 1 : 0};
    const std::int64_t size = std::max<std::int64_t>(sizes[i + 2], 1);
    pads[i] = slide.before(size);
    pads[count + i] = slide.total(size) - pads[i];
    is_too_wide = is_too_wide || std::max(pads[i], pads[count + i]) >= window[i];
    if (sizes[i + 2] < 0 && slide.stride > 1 && slide.reach > 1) {
      open.push_back(slide);
      strides[i] = 1;
    }
  }
  node.attributes.erase("auto_pad");
  node.attributes.erase("ceil_mode");
  node.attributes["pads"] = pads;
  node.attributes["strides"] = strides;

  if (editor.is_unused(node.outputs.back()) && node.outputs.size() == 2) node.outputs.pop_back();
  std::vector<ValueId> results =
      is_pool(node) && is_too_wide && node.outputs.size() == 1 && inputs[0]->dtype
          ? std::vector{pool_after_padding(editor, node, *inputs[0]->dtype)}
          : editor.add_copy(node);
  for (const Slide& slide : open) {
    const ValueId positions = strided_positions(editor, node.inputs[0], slide);
    for (ValueId& id : results) id = editor.add("Gather", {id, positions}, {{"axis", slide.axis}});
  }
  editor.forward(results);
}

}  // namespace

void spell_out_same_padding(Graph& graph) { TypedPass{pads_to_same, spell_out}.run(graph); }

}  // namespace foveal::cpu
