// A fused operator expands into plain ones, so a graph that was rewritten for a GPU runs on the
// CPU.
#include "backends/cuda/rewrites/rewrites.h"

#include "graph/graphs.h"

namespace foveal::test {
namespace {

/// A feature pyramid's two joins, then a box distribution.
constexpr const char* kPyramidAndBins = R"(
    (float[2,16,4,6] top, float[2,16,8,12] side, float[16,32,1,1] w1, float[16] wb,
     float[16,16,1,1] w2, float[16,16,1,1] w3, float[1,16,1,1] w4, float[16,16,1,1] w5) => (float[] y, float[] z)
    <float[4] twice = {1, 1, 2, 2}> {
      small = Conv(top, w3)
      large = Conv(side, w5)
      up = Resize(small, , twice)
      both = Concat<axis = 1>(up, large)
      y = Conv(both, w1, wb)
      again = Resize(small, , twice)
      lateral = Conv(large, w2)
      sum = Add(lateral, again)
      bins = Conv(sum, w3)
      odds = Softmax<axis = 1>(bins)
      z = Conv(odds, w4)
    })";

TEST(Rewrites, FusedOperatorsComputeWhatTheyReplace) {
  const Graph original = parse_graph(kPyramidAndBins);
  Graph graph = original;
  cuda::rewrite_for_gpu(graph, {});
  graph = specialize(graph, input_shapes(graph), cpu::evaluate);
  cuda::rewrite_for_shapes(graph, {}, {.specialized = true});
  EXPECT_EQ(std::ranges::count(graph.nodes, "Pointwise", &Node::op), 2) << ops_of(graph);
  EXPECT_EQ(std::ranges::count(graph.nodes, "SoftArgmax", &Node::op), 1) << ops_of(graph);
  const std::vector<Tensor> inputs = random_inputs(graph, input_shapes(graph));
  expect_close(run(graph, inputs), run(original, inputs));
}

/// Two pools and two upsampled levels, then deformable attention on two maps.
constexpr const char* kPoolsAndSamples = R"(
    (float[2,8,4,6] a, float[2,8,2,3] b, float[2,5,3,2] here, float[2,5,1,2] there,
     float[2,1,5,4] logits, float[4,16,1,1] w1) => (float[] y, float[] z)
    <int64[4] sizes = {2, 8, 8, 12}, int64[1] last = {3}> {
      near = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(a)
      far = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(near)
      first = Resize<mode = "linear">(far, , , sizes)
      second = Resize<mode = "linear">(b, , , sizes)
      both = Concat<axis = 1>(first, second)
      y = Conv(both, w1)
      fine = GridSample(near, here)
      coarse = GridSample(b, there)
      samples = Concat<axis = 3>(fine, coarse)
      odds = Softmax(logits)
      weighted = Mul(samples, odds)
      z = ReduceSum(weighted, last)
    })";

TEST(Rewrites, SoDoThoseForPoolsUpsamplingAndSampling) {
  const Graph original = parse_graph(kPoolsAndSamples, 16);
  Graph graph = specialize(original, input_shapes(original), cpu::evaluate);
  cuda::rewrite_for_shapes(graph, {}, {.specialized = true});
  for (const char* op : {"PoolPyramid", "UpsampledSum", "DeformableAttention"})
    EXPECT_EQ(std::ranges::count(graph.nodes, op, &Node::op), 1) << ops_of(graph);
  const std::vector<Tensor> inputs = random_inputs(graph, input_shapes(graph));
  expect_close(run(graph, inputs), run(original, inputs));
}

}  // namespace
}  // namespace foveal::test
