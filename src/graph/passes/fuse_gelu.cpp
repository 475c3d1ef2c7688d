#include <cmath>
#include <numbers>

#include "graph/pass.h"
#include "graph/passes/numbers.h"

namespace foveal {
namespace {

constexpr int kGeluOpset = 20;

/// sqrt(2 / pi) * (x + 0.044715 * x^3), also with x taken out of the brackets.
Pattern tanh_argument(const Pattern& x) {
  constexpr double kCubic = 0.044715;
  const double slope = std::sqrt(2 / std::numbers::pi);
  const Pattern quadratic = Pattern::either(times_number(square_of(x), kCubic),
                                            Pattern("Mul", {times_number(x, kCubic), x}));
  const Pattern cube = Pattern::either(with_number("Pow", x, 3), Pattern("Mul", {square_of(x), x}));
  const Pattern cubic = Pattern::either(times_number(cube, kCubic), Pattern("Mul", {quadratic, x}));
  return Pattern::either(
      times_number(Pattern("Add", {x, cubic}), slope),
      Pattern("Mul", {times_number(x, slope), with_number("Add", quadratic, 1)}));
}

/// x * (1 + erf(x / sqrt(2))) / 2, in any order, or the same with tanh in the place of erf.
void fuse_gelu(Graph& graph) {
  const Pattern x;
  const Pattern exact("Erf", {times_number(x, 1 / std::numbers::sqrt2)});
  const Pattern sum =
      with_number("Add", Pattern::either(exact, Pattern("Tanh", {tanh_argument(x)})), 1);
  const Pattern gelu =
      Pattern::either(times_number(Pattern("Mul", {x, sum}), 0.5),
                      Pattern::either(Pattern("Mul", {times_number(x, 0.5), sum}),
                                      Pattern("Mul", {x, times_number(sum, 0.5)})));

  Editor::run(graph, [&](Editor& editor, Node& node) {
    if (!node.is("Mul") && !node.is("Div")) return;
    for (const Match& match : gelu.matches(editor, node)) {
      const Value& input = graph[match[x]];
      if (!input.shape || input.shape != graph[node.outputs[0]].shape) continue;
      const std::string form = match[exact] == kNoValue ? "tanh" : "none";
      editor.become("Gelu", {match[x]}, {{"approximate", form}});
      node.opset = kGeluOpset;
      return;
    }
  });
}

const RegisterPass kFuseGelu({"fuse_gelu", PassStage::gpu_sized, fuse_gelu, "fuse-gelu"});

}  // namespace
}  // namespace foveal
