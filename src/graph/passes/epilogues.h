#pragma once

#include <algorithm>

#include "graph/editor.h"
#include "graph/ops/op_info.h"
#include "graph/propagate.h"

// For passes that arrange nodes so that one kernel can run them.
namespace foveal {

inline bool is_plain_elementwise(const Node& node) {
  return op_info(node).kind == OpKind::elementwise && node.outputs.size() == 1 &&
         !node.is("CastLike") && !is_random(node);
}

inline bool is_norm(const Node& node) {
  return (node.is("LayerNormalization") || node.is("RMSNormalization")) && node.outputs.size() == 1;
}

inline bool has_weights(const Editor& editor, const Node& node) {
  return op_info(node).kind == OpKind::product && !node.is("Attention") &&
         editor.graph().constant(node.input(1)) != nullptr;
}

/// A product's kernel can make `id`, with the elementwise nodes up to it as its epilogue.
inline bool ends_epilogue(const Editor& editor, ValueId id) {
  const Node* node = editor.producer(id);
  if (node == nullptr || !is_plain_elementwise(*node)) {
    return node != nullptr && has_weights(editor, *node);
  }
  return std::ranges::any_of(node->inputs, [&](ValueId input) {
    return editor.is_read_once(input) && ends_epilogue(editor, input);
  });
}

}  // namespace foveal
