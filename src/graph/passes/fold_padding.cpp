#include <algorithm>

#include "graph/editor.h"
#include "graph/ops/op_info.h"
#include "graph/pass.h"
#include "graph/propagate.h"

namespace foveal {
namespace {

void fold_padding(Graph& graph) {
  Editor::run(graph, [&](Editor& editor, Node& conv) {
    const Node* pad = conv.is("Conv") ? editor.producer(conv.inputs[0], "Pad") : nullptr;
    if (pad == nullptr || pad->get_string("mode", "constant") != "constant" ||
        pad->input(3) != kNoValue) {
      return;
    }
    const std::string padding = conv.get_string("auto_pad", "NOTSET");
    const auto fill =
        pad->input(2) == kNoValue ? pad->get_float("value", 0.0F) : editor.scalar(pad->input(2));
    const auto extra = setting_ints(*pad, operands_of(graph, *pad), "pads").value_or(Shape{});
    const std::size_t rank = extra.size() / 2;
    if (padding.starts_with("SAME") || fill != 0.0 || rank < 3 || std::ranges::min(extra) < 0 ||
        std::max({extra[0], extra[1], extra[rank], extra[rank + 1]}) > 0) {
      return;
    }
    const std::size_t count = rank - 2;
    std::vector<std::int64_t> pads(2 * count);
    if (padding != "VALID") pads = conv.get_ints("pads", pads);
    if (pads.size() != 2 * count) return;
    for (std::size_t i = 0; i < count; ++i) {
      pads[i] += extra[2 + i];
      pads[count + i] += extra[rank + 2 + i];
    }
    conv.attributes.erase("auto_pad");
    conv.attributes["pads"] = pads;
    conv.inputs[0] = pad->inputs[0];
  });
}

const RegisterPass kFoldPadding({"fold_padding", PassStage::fold, fold_padding, "fold-scales"});

}  // namespace
}  // namespace foveal
