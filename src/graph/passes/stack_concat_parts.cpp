// A Concat parts the elementwise work around it into several kernels, as where a detector decodes
// its boxes. If its parts have one shape, it is a choice among them along a new axis, which is
// elementwise too. Each element then computes every part and keeps one.

#include <algorithm>
#include <map>

#include "core/convert.h"
#include "core/limits.h"
#include "core/shape.h"
#include "graph/ops/op_info.h"
#include "graph/pass.h"
#include "graph/passes/epilogues.h"
#include "graph/passes/sized.h"

namespace foveal {
namespace {

constexpr std::size_t kMostParts = 4;
/// With the choices, these must leave room in one kernel.
constexpr std::size_t kMostRepeatedNodes = 10;

/// A value whose `axis` is held as two, the first of which has `parts` elements.
struct Stack {
  ValueId value;
  int axis;
  std::int64_t parts;
};

class Stacker {
 public:
  void visit(Editor& editor, Node& node) {
    if (node.outputs.size() != 1 || !is_sized(editor, node.outputs[0])) return;
    std::optional<Stack> stack;
    if (node.is("Concat")) stack = stack_parts(editor, node);
    if (is_plain_elementwise(node)) stack = continue_stack(editor, node);
    if (!stack) return;
    const ValueId output = node.outputs[0];
    const ValueId joined = add_reshape(editor, stack->value, sizes_of(editor, output));
    if (editor.is_read_once(output)) stacks_.emplace(joined, *stack);
    replace_with(editor, joined);
  }

 private:
  /// The nodes that make a Concat's parts, made again with the new axis.
  struct Remaker {
    Editor& editor;
    const std::set<ValueId>& region;
    std::size_t rank;
    Stack stack;
    /// With the part that first needed it.
    std::map<ValueId, std::pair<ValueId, ValueId>> made;
    bool parts_share_work = false;
    bool cuts_off_epilogue = false;

    ValueId remake(ValueId id, ValueId part) {
      if (id == kNoValue || sizes_of(editor, id).empty()) return id;
      if (const auto found = made.find(id); found != made.end()) {
        parts_share_work |= region.contains(id) && found->second.second != part;
        return found->second.first;
      }
      const ValueId result = region.contains(id) ? remake_node(id, part) : repeat(id);
      made[id] = {result, part};
      return result;
    }

    ValueId remake_node(ValueId id, ValueId part) {
      Node node = *editor.producer(id);
      for (ValueId& input : node.inputs) input = remake(input, part);
      return editor.add_early(std::move(node));
    }

    ValueId repeat(ValueId id) {
      const Node* maker = editor.producer(id);
      cuts_off_epilogue |= maker != nullptr && op_info(*maker).kind == OpKind::product;
      Shape shape = padded_to_rank(sizes_of(editor, id), rank);
      const auto place = shape.insert(shape.begin() + stack.axis, 1);
      const ValueId single = add_reshape(editor, id, shape);
      *place = stack.parts;
      return editor.graph().constant(id) != nullptr ? single : add_expand(editor, single, shape);
    }
  };

  static std::optional<Stack> stack_parts(Editor& editor, const Node& concat) {
    const std::vector<ValueId>& parts = concat.inputs;
    const auto is_like_first = [&](ValueId id) {
      return is_sized(editor, id) && sizes_of(editor, id) == sizes_of(editor, parts[0]);
    };
    if (parts.size() < 2 || parts.size() > kMostParts || !std::ranges::all_of(parts, is_like_first))
      return std::nullopt;
    const std::size_t rank = sizes_of(editor, parts[0]).size();
    const int axis = normalize_axis(concat.get_int("axis"), rank);
    // The result is row-major, which images of features are not.
    if (rank >= limits::kTensorRank || (rank >= 4 && axis + 1 != static_cast<int>(rank)))
      return std::nullopt;
    const std::set<ValueId> region = made_only_for(editor, [&](const Node& node) {
      return is_plain_elementwise(node) && is_like_first(node.outputs[0]);
    });
    if (region.empty() || region.size() > kMostRepeatedNodes) return std::nullopt;

    Remaker remaker{editor, region, rank, {kNoValue, axis, std::ssize(parts)}};
    Stack& stack = remaker.stack;
    stack.value = remaker.remake(parts[0], parts[0]);
    for (std::size_t index = 1; index < parts.size(); ++index) {
      Shape shape(rank + 1 - axis, 1);
      shape[0] = stack.parts;
      std::vector<std::int32_t> is_this(parts.size());
      is_this[index] = 1;
      const ValueId choice = editor.constant(convert(make_tensor(is_this, shape), DType::boolean));
      stack.value = add_or_fold(editor, "Where",
                                {choice, remaker.remake(parts[index], parts[index]), stack.value});
    }
    const int reader = editor.uses().only_consumer(concat.outputs[0]);
    const bool continues = reader >= 0 && is_plain_elementwise(editor.node(reader));
    const bool gains = !remaker.cuts_off_epilogue && (remaker.parts_share_work || continues);
    return gains ? std::optional(stack) : std::nullopt;
  }

  std::optional<Stack> continue_stack(Editor& editor, Node node) const {
    const Shape shape = sizes_of(editor, node.outputs[0]);
    const auto stacked = std::ranges::find_if(node.inputs, [&](ValueId id) {
      return stacks_.contains(id) && sizes_of(editor, id) == shape;
    });
    const auto is_known = [&](ValueId id) { return id == kNoValue || is_sized(editor, id); };
    if (stacked == node.inputs.end() || !std::ranges::all_of(node.inputs, is_known))
      return std::nullopt;
    const ValueId joined = *stacked;
    Stack stack = stacks_.at(joined);
    for (ValueId& id : node.inputs) {
      if (id == kNoValue || sizes_of(editor, id).empty()) continue;
      Shape own = padded_to_rank(sizes_of(editor, id), shape.size());
      const std::int64_t parts = own[stack.axis] == 1 ? 1 : stack.parts;
      own[stack.axis] /= parts;
      own.insert(own.begin() + stack.axis, parts);
      id = id == joined ? stack.value : add_reshape(editor, id, own);
    }
    stack.value = editor.add_early(std::move(node));
    return stack;
  }

  /// By the value that has the Concat's own shape.
  std::map<ValueId, Stack> stacks_;
};

void stack_concat_parts(Graph& graph) {
  Stacker stacker;
  Editor::run(graph, [&](Editor& editor, Node& node) { stacker.visit(editor, node); });
}

const RegisterPass kStackParts({"stack_concat_parts", PassStage::gpu_sized, stack_concat_parts,
                                "fuse-concat"});

}  // namespace
}  // namespace foveal
