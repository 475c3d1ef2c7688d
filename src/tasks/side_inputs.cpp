#include "tasks/side_inputs.h"

#include <algorithm>
#include <string>
#include <vector>

#include "core/convert.h"
#include "core/shape.h"

namespace foveal {

std::optional<SideInput> side_input_of(const Value& input) {
  const Shape shape = input.shape.value_or(Shape{});
  const std::string& name = input.name;
  if (shape.size() == 3 && name.find("mask") != std::string::npos) return SideInput::mask;
  if (shape.size() != 2 || (shape[1] >= 0 && shape[1] != 2)) return std::nullopt;
  if (name == "orig_target_sizes") return SideInput::width_height;
  if (name == "im_shape" || name == "image_shape" || name == "target_sizes") {
    return SideInput::height_width;
  }
  return name == "scale_factor" ? std::optional(SideInput::scale) : std::nullopt;
}

bool takes_side_input(const Graph& graph, SideInput kind) {
  return std::ranges::any_of(graph.inputs,
                             [&](ValueId id) { return side_input_of(graph[id]) == kind; });
}

Tensor side_input_values(const Value& input, const Shape& shape, vision::Size canvas) {
  const std::optional<SideInput> kind = side_input_of(input);
  std::vector<std::int64_t> values(element_count(shape), 1);
  if (kind == SideInput::width_height || kind == SideInput::height_width) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const bool is_width = (i % 2 == 0) == (kind == SideInput::width_height);
      values[i] = is_width ? canvas.width : canvas.height;
    }
  }
  return convert(make_tensor(values, shape), input.dtype.value_or(DType::i64));
}

}  // namespace foveal
