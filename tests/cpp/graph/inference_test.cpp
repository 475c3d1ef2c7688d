#include "graph/graphs.h"

namespace foveal::test {
namespace {

using testing::ElementsAre;

Graph specialized(const Graph& graph) { return specialize(graph, input_shapes(graph), {}); }

const Value& first_output(const Graph& graph) { return graph[graph.outputs[0]]; }

TEST(QuickEvaluation, EqualsOnnxRuntimeWithoutStartingIt) {
  const std::vector<std::string> cases{
      "(float[2,3,4] w) => (float[] y) { y = Transpose<perm=[2,0,1]>(w) }",
      "(int8[2,3,4] w) => (int8[] y) { y = Transpose(w) }",
      "(float[2,1,4] w) => (float[] y) <int64[4] s={2,1,3,1}> { y = Expand(w, s) }",
      "(float[2,3] w) => (float[] y) <int64[2] r={3,2}> { y = Tile(w, r) }",
      "(float[4,5] w) => (float[] y) <int64[2] a={-1,1}, int64[2] b={-99,99}, int64[2] x={0,1},"
      " int64[2] s={-2,3}> { y = Slice(w, a, b, x, s) }",
      "(float[4,5] w) => (float[] y) <int64[1] a={3}, int64[1] b={1}> { y = Slice(w, a, b) }",
      "(float[2,5,3] w) => (float[] y) <int64[2,2] i={-1,0,2,2}> { y = Gather<axis=1>(w, i) }",
      "(float[2,5] w) => (float[] y, float[] z) <int64[2] s={2,3}> { y, z = Split<axis=-1>(w, s) }",
      "(int64[2,1] w, int64[2,0] w1, int64[2,3] w2) => (int64[] y) { y = Concat<axis=1>(w, w1, w2) "
      "}",
      "() => (int32[] y) <int64[2] s={2,3}> { y = ConstantOfShape<value=int32[1]{7}>(s) }",
      "(float[2,3,4] w) => (float[] y) <int64[3] s={0,-1,2}, int64[1] a={-1}>"
      " { r = Reshape(w, s)  u = Unsqueeze(r, a)  q = Squeeze(u, a)  y = Flatten<axis=2>(q) }",
      "() => (int64[] y, int64[] z) <int64[4] a={7,-7,7,-7}, int64[4] b={2,2,-2,-2}>"
      " { y = Div(a, b)  z = Mod(a, b) }",
      "(float[2,3] w, float[3] w1) => (float[] y) { m = Mod<fmod=1>(w, w1)  d = Div(m, w1)"
      " a = Abs(d)  r = Sqrt(a)  n = Neg(r)  s = Sub(n, w)  y = Max(s, w, w1) }",
      "() => (float[] y, float[] z, float[] r, int32[] i) <float[4] a={-1.5,-0.5,2.5,2.7}>"
      " { y = Floor(a)  z = Ceil(a)  r = Round(a)  i = Cast<to=6>(a) }",
      "(float[3,1] w, float[4] w1) => (float[] y, int64[] z) { l = Less(w, w1)  n = Not(l)"
      " g = GreaterOrEqual(w, w1)  b = And(n, g)  y = Where(b, w, w1)  z = NonZero(b) }",
      "(int64[2,3,2] w) => (int64[] y, int64[] z) { y = ReduceProd<axes=[0,2], keepdims=0>(w)"
      " z = ReduceMin(w) }",
      "() => (int64[] y) <int64 a={10}, int64 b={1}, int64 c={-4}> { y = Range(a, b, c) }",
      "() => (float[] y) <float a={0.5}, float b={3.1}, float c={0.5}> { y = Range(a, b, c) }",
      "(float[9] w) => (float[] y) <float top={0.25}> { y = Clip(w, , top) }",
      "(float[2,3] x) => (int64[] y, int64[] z) { y = Shape(x)  z = Size(x) }"};
  for (const std::string& text : cases) {
    SCOPED_TRACE(text);
    const Graph graph = parse_graph(text);
    const Graph folded = specialized(graph);
    ASSERT_EQ(ops_of(folded), "");
    const auto inputs = random_inputs(graph, input_shapes(graph));
    expect_close(run(folded, inputs), run(graph, inputs), 1e-6);
  }
}

TEST(Inference, GivesTheShapesThatOnnxRuntimeComputes) {
  const std::vector<std::pair<int, std::string>> cases{
      {11,
       "(float[1,2,7,8] x) => (float[] y, int64[] z)"
       " { y, z = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x) }"},
      {11,
       "(float[1,2,7,8] x) => (float[] y)"
       " { y = AveragePool<kernel_shape=[3,2], strides=[2,3], auto_pad=\"SAME_UPPER\">(x) }"},
      {11,
       "(float[1,4,9,9] x, float[6,2,3,3] w) => (float[] y)"
       " { y = Conv<group=2, dilations=[2,1], strides=[1,2], pads=[0,1,2,1]>(x, w) }"},
      {11,
       "(float[1,4,5,5] x, float[4,3,3,3] w) => (float[] y)"
       " { y = ConvTranspose<strides=[2,2], output_padding=[1,0]>(x, w) }"},
      {9, "(float[1,1,10,5] x) => (float[] y) <float[4] s={1,1,1.7,2.5}> { y = Upsample(x, s) }"},
      {13, "(float[1,1,10,5] x) => (float[] y) <float[4] s={1,1,0.7,0.5}> { y = Resize(x, , s) }"},
      {18,
       "(float[1,1,10,5] x) => (float[] y) <int64[2] s={7,7}>"
       " { y = Resize<axes=[2,3], keep_aspect_ratio_policy=\"not_larger\">(x, , , s) }"},
      {9, "(float[4,5] x) => (float[] y) { y = Slice<starts=[1], ends=[-1], axes=[1]>(x) }"},
      {9, "(float[4,5] x) => (float[] y, int64[] z) { y, z = TopK<k=2, axis=0>(x) }"},
      {12, "(float[4,1] x, float[5] v) => (bool[] y) { y = LessOrEqual(x, v) }"},
      {17,
       "(float[2,3,4] x, float[3,4] w) => (float[] y, float[] m) { y, m = "
       "LayerNormalization<axis=1>(x, w) }"},
      {18,
       "(float[2,3] x) => (float[] y) <int64[2] p={1,2}, int64[1] a={-1}> { y = Pad(x, p, , a) }"},
      {13, "(float[2,3,4,4] x) => (float[] y) { y = MeanVarianceNormalization(x) }"},
      {13, "(float[3,2] x, float[4,3] w) => (float[] y) { y = Gemm<transA=1, transB=1>(x, w) }"}};
  for (const auto& [opset, text] : cases) {
    SCOPED_TRACE(text);
    const Graph graph = parse_graph(text, opset);
    const Graph known = specialized(graph);
    const auto outputs = run(graph, random_inputs(graph, input_shapes(graph)));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_EQ(known[known.outputs[i]].shape, outputs[i].shape());
      EXPECT_EQ(known[known.outputs[i]].dtype, outputs[i].dtype());
    }
  }
}

TEST(Inference, NamesTheNodeAndTheShapesThatDoNotFit) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"(float[2,3] x, float[4] v) => (float[] y) { y = Add(x, v) }",
       "node \"y\" (Add) cannot take [2,3], [4]"},
      {"(float[2,3] x) => (float[] y) <int64[1] s={5}> { y = Reshape(x, s) }",
       "cannot reshape to [5]"},
      {"(float[1,4,8,8] x, float[2,3,1,1] w) => (float[] y) { y = Conv(x, w) }", "4 channels"},
      {"(float[1,3,2,2] x, float[2,3,5,5] w) => (float[] y) { y = Conv(x, w) }",
       "smaller than the kernel"},
      {"(float[2,3] x, float[4,5] w) => (float[] y) { y = MatMul(x, w) }", "[2,3], [4,5]"},
      {"(float[2,3] x, int64[2,1] w) => (float[] y) { y = GatherND<batch_dims=-2>(x, w) }",
       "batch_dims"},
      {"(int64[3] x, float[0] w, float[2] w1) => (float[] y) { y = OneHot(x, w, w1) }", "depth"},
      {"(float[1,5] x, int64 w, float w1) => (float[] y) { y = ScatterElements(x, w, w1) }",
       "differ in rank"},
      {"(float[2] x, int64[2] w) => (float[] y) { y = Mul(x, w) }", "mix float32 and int64"},
      {"() => (int64[] y) <int64 a={1}, int64 b={0}> { y = Div(a, b) }", "cannot divide 1 by 0"},
      {"(float[3] w) => (float[] y) <int64 i={3}> { y = Gather(w, i) }", "index 3 is out of range"},
      {"() => (float[] y) <int64[2] s={1000000,1000000}> { y = ConstantOfShape(s) }",
       "past the limit"}};
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { specialized(parse_graph(entry.first)); }, Fails(entry.second));
  }
}

TEST(Specialize, FoldsTheKnownSizesOfADataDependentShape) {
  const Graph graph = specialized(parse_graph(R"((float[5,4] x) => (float[] y)
      <int64[1] first={0}, int64[1] second={1}> {
    where = NonZero(x)
    rows = Transpose(where)
    floats = Cast<to=1>(rows)
    shape = Shape(floats)
    count = Gather(shape, first)
    width = Gather(shape, second)
    target = Concat<axis=0>(width, count)
    y = Reshape(floats, target) })"));
  EXPECT_EQ(ops_of(graph), "NonZero Transpose Cast Shape Gather Concat Reshape");
  EXPECT_THAT(first_output(graph).shape.value(), ElementsAre(2, -1));
}

TEST(Specialize, FoldsALargeBroadcastOnlyForAShapeOrAWeight) {
  const auto ops = [](const std::string& use) {
    return ops_of(
        specialized(parse_graph("(float[300,300] x, float[300] w) => (float[] y) <int64[2] "
                                "s={300,300}> { big = Expand(w, s) " +
                                use + " }")));
  };
  EXPECT_EQ(ops("neg = Neg(big)  y = Add(x, neg)"), "Expand Neg Add");
  EXPECT_EQ(ops("neg = Neg(big)  y = MatMul(x, neg)"), "MatMul");
  EXPECT_EQ(ops("most = ReduceMax(big)  y = Add(x, most)"), "Add");
}

TEST(Specialize, KeepsTheMemoryOfConstants) {
  const Graph graph =
      parse_graph("(float[N,3] x, float[3,2] w) => (float[] y) { y = MatMul(x, w) }");
  const ValueId weights = graph.nodes[0].inputs[1];
  EXPECT_EQ(specialized(graph).constant(weights)->data(), graph.constant(weights)->data());
}

TEST(Specialize, ReplacesAnIfWhoseConditionIsKnown) {
  const Graph graph = parse_graph(R"((float[N] x) => (float[] y) <int64 one={1}> {
    size = Size(x)
    single = Equal(size, one)
    picked = If(single) <then_branch = a () => (float[] r) { r = Neg(x) },
                         else_branch = b () => (float[] r) { r = Concat<axis=0>(x, x) }>
    y = Relu(picked) })");
  EXPECT_EQ(ops_of(specialized(graph)), "Neg Relu");
  const std::vector<Shape> shapes{{3}};
  const Graph longer = specialize(graph, shapes, {});
  EXPECT_EQ(ops_of(longer), "Concat Relu");
  expect_close(run(longer, random_inputs(graph, shapes)), run(graph, random_inputs(graph, shapes)));
}

TEST(Specialize, KeepsWhatEveryBranchAndTripAgreeOn) {
  const Graph graph =
      parse_graph(R"((float[2,3] x, bool c) => (float[] y, float[] grown, float[] rows)
      <int64 trips={3}> {
    y = If(c) <then_branch = a () => (float[] r) { r = Neg(x) },
               else_branch = b () => (float[] r) { r = Concat<axis=0>(x, x) }>
    grown, rows = Loop(trips, , x) <body = b (int64 i, bool go, float[N,3] all)
                                          => (bool again, float[] more, float[] row) {
      again = Identity(go)
      more = Concat<axis=0>(all, x)
      shape = Shape(all)
      row = Cast<to=1>(shape) }> })");
  const Graph known = specialized(graph);
  EXPECT_THAT(known[known.outputs[0]].shape.value(), ElementsAre(-1, 3));
  EXPECT_THAT(known[known.outputs[1]].shape.value(), ElementsAre(-1, 3));
  EXPECT_THAT(known[known.outputs[2]].shape.value(), ElementsAre(-1, 2));
  const auto inputs = random_inputs(graph, input_shapes(graph));
  expect_close(run(known, inputs), run(graph, inputs));
}

TEST(Specialize, LeavesRandomNodesAndHandsTheRestToTheEvaluator) {
  const Graph graph = parse_graph(
      "(float[3] w) => (float[] y) { s = Sin(w)  r = RandomUniformLike(s)  y = Add(s, r) }");
  EXPECT_EQ(ops_of(specialize(graph, {}, cpu::evaluate)), "RandomUniformLike Add");
}

TEST(CpuBackend, RunsNodesOfDifferentOpsetsEachByItsOwnRules) {
  Graph graph =
      parse_graph("(float[2,3,4] x) => (float[] y) { n = Neg(x)  y = Softmax<axis=1>(n) }");
  graph.nodes[1].opset = 11;
  const Graph old =
      parse_graph("(float[2,3,4] x) => (float[] y) { n = Neg(x)  y = Softmax<axis=1>(n) }", 11);
  const auto inputs = random_inputs(graph, input_shapes(graph));
  expect_close(run(graph, inputs), run(old, inputs));
  EXPECT_THAT([&] { export_onnx(graph); }, Fails<Unsupported>("would mean something else"));
}

TEST(CpuBackend, NamesTheNodeThatFailsWhenEvaluated) {
  const Graph graph = parse_graph("(float[3] x, int64[1] i) => (float[] y) { y = Gather(x, i) }");
  const Tensor data = zeros(DType::f32, {3});
  const Tensor index = make_tensor<std::int64_t>({7});
  EXPECT_THAT([&] { cpu::evaluate(graph.nodes[0], std::vector{&data, &index}); },
              Fails("node \"y\" (Gather): indices element out of data bounds"));
}

}  // namespace
}  // namespace foveal::test
