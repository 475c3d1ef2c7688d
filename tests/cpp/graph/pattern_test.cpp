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

std::string fused(const std::string& body, const PassContext& context = {}) {
  Graph graph =
      parse_graph("(float[4] a, float[4] b) => (float[] y) { s = Sigmoid(a) " + body + " }");
  run_passes(PassStage::gpu_fuse, graph, context);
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
  EXPECT_EQ(fused("y = Mul(a, s)", {Optimizations({"fuse-swish"})}), "Sigmoid Mul");
  EXPECT_EQ(fused("y = Mul(a, s)", {Optimizations({"all"})}), "Sigmoid Mul");
}

TEST(GraphBuilder, AddsNodesInOrderAtEitherEnd) {
  Graph graph = parse_graph("(float[2] x) => (float[2] y) { y = Relu(x) }");
  GraphBuilder before(graph, "before", GraphBuilder::Place::front);
  GraphBuilder after(graph, "after");
  const ValueId x = std::exchange(graph.inputs[0], graph.add_value(Value(graph[graph.inputs[0]])));
  const ValueId ones = before.constant(make_tensor<float>({1, 1}));
  const ValueId shifted = before.add("Add", {graph.inputs[0], ones});
  graph.outputs = {after.add("Sqrt", graph.outputs)};
  before.insert({.op = "Neg", .opset = before.opset(), .inputs = {shifted}, .outputs = {x}});
  EXPECT_EQ(ops_of(graph), "Add Neg Relu Sqrt");
  EXPECT_EQ(graph.nodes[1].name, "before/Neg");
  expect_close(run(graph, {make_tensor<float>({-10, 3})}), {make_tensor<float>({3, 0})});
}

}  // namespace
}  // namespace foveal::test
