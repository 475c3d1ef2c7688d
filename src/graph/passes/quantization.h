#pragma once

#include "graph/onnx_io.h"
#include "graph/passes/editor.h"

namespace foveal {

/// Gives a scale or zero point, one for all or one a filter, the rank of a convolution's weights.
inline ValueId per_filter(Editor& editor, ValueId value, std::size_t rank) {
  if (value == kNoValue) return value;
  Shape shape(rank, 1);
  shape[0] = -1;
  return editor.add("Reshape", {value, editor.ints(shape)});
}

/// `integers - zero_point` in float. The zero point may be left out.
inline ValueId centred(Editor& editor, ValueId integers, ValueId zero_point) {
  const auto to_float = [&](ValueId id) {
    return editor.add("Cast", {id}, {{"to", onnx_type(DType::f32)}});
  };
  const ValueId floats = to_float(integers);
  return zero_point == kNoValue ? floats : editor.add("Sub", {floats, to_float(zero_point)});
}

}  // namespace foveal
