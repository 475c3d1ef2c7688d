#include "graph/pattern.h"

#include "graph/graphs.h"
#include "graph/pass.h"

namespace foveal::test {
namespace {

void fuse_swish(Graph& graph) {
  const Pattern x;
  const Pattern swish("Mul", {x, Pattern("Sigmoid", {x}).read_once()});
  Editor::run(graph, [&](Editor& editor, Node& node) {
    for (const Match& match : swish.matches(editor, node)) editor.become("Swish", {match[x]});
  });
}

// No other test of this program runs the GPU's stages.
const RegisterPass kSwish({"fuse_swish", PassStage::gpu_fuse, fuse_swish, "fuse-swish"});

std::string fused(const std::string& body, const Optimizations& enabled = {}) {
  Graph graph =
      parse_graph("(float[4] a, float[4] b) => (float[] y) { s = Sigmoid(a) " + body + " }");
  run_passes(PassStage::gpu_fuse, graph, enabled);
  return ops_of(graph);
}

TEST(Pattern, MatchesAProductInEitherOrder) {
  EXPECT_EQ(fused("y = Mul(a, s)"), "Swish");
  EXPECT_EQ(fused("y = Mul(s, a)"), "Swish");
}

TEST(Pattern, StandsForOneValue) { EXPECT_EQ(fused("y = Mul(b, s)"), "Sigmoid Mul"); }

TEST(Pattern, LeavesAValueThatOthersRead) {
  EXPECT_EQ(fused("m = Mul(a, s)  y = Add(m, s)"), "Sigmoid Mul Add");
}

TEST(Pass, RegistersItsSwitch) {
  EXPECT_EQ(optimization_names().back(), "fuse-swish");
  EXPECT_EQ(fused("y = Mul(a, s)", Optimizations({"fuse-swish"})), "Sigmoid Mul");
  EXPECT_EQ(fused("y = Mul(a, s)", Optimizations({"all"})), "Sigmoid Mul");
}

}  // namespace
}  // namespace foveal::test
