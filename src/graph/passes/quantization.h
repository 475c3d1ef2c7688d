#pragma once

#include "graph/onnx_io.h"
#include "graph/passes/canonicalize.h"

namespace foveal {

/// Gives a scale or zero point, one for all or one a filter, the rank of a convolution's weights.
inline ValueId per_filter(Editor& editor, ValueId value, std::size_t rank) {
  if (value == kNoValue) return value;
  Shape shape(rank, 1);
  shape[0] = -1;
  return editor.add("Reshape", {value, editor.ints(shape)});
}

/// Lines a scale or zero point, one for all or one a row, up with a product's left operand. Empty
/// if a rank is not known.
inline std::optional<ValueId> per_row(Editor& editor, ValueId value, ValueId matrix) {
  if (value == kNoValue) return value;
  const std::optional<Shape> own = editor.graph()[value].shape;
  const std::optional<Shape> other = editor.graph()[matrix].shape;
  if (own && own->size() != 1) return value;
  if (!own || !other) return std::nullopt;
  return other->size() < 2 ? value : per_filter(editor, value, 2);
}

inline ValueId cast(Editor& editor, ValueId value, DType dtype) {
  if (editor.graph()[value].dtype == dtype) return value;
  return editor.add("Cast", {value}, {{"to", onnx_type(dtype)}});
}

/// `integers - zero_point`. The zero point may be left out.
inline ValueId centered(Editor& editor, ValueId integers, ValueId zero_point,
                        DType dtype = DType::f32) {
  const ValueId wide = cast(editor, integers, dtype);
  return zero_point == kNoValue ? wide : editor.add("Sub", {wide, cast(editor, zero_point, dtype)});
}

}  // namespace foveal
