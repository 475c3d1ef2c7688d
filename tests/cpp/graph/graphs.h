#pragma once

#include <onnx/defs/parser.h>

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "core/convert.h"
#include "core/limits.h"
#include "core/shape.h"
#include "graph/inference.h"
#include "graph/onnx_io.h"
#include "support.h"

namespace foveal::test {

/// Floats from -1 to 1, or integers from 0 to 100.
inline Tensor random_tensor(DType dtype, const Shape& shape, unsigned seed) {
  std::mt19937 generator(seed);
  std::uniform_real_distribution<float> draw(is_float(dtype) ? -1 : 0, is_float(dtype) ? 1 : 100);
  Tensor tensor(DType::f32, shape);
  for (float& value : tensor.values<float>()) value = draw(generator);
  return convert(tensor, dtype);
}

/// A graph in ONNX's text syntax, from its inputs on. Inputs named w... become random constants.
inline Graph parse_graph(const std::string& text, int opset = 13) {
  const std::string source = fmt::format(
      R"(<ir_version: 8, opset_import: ["": {}, "com.microsoft": 1]> g {})", opset, text);
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, source.c_str());
  if (!status.IsOK()) fail<Error>("{}", status.ErrorMessage());
  Graph graph = import_onnx(model.SerializeAsString());
  std::erase_if(graph.inputs, [&](ValueId id) {
    Value& value = graph[id];
    if (value.name[0] == 'w')
      value.constant = random_tensor(value.dtype.value(), value.shape.value(), id);
    return value.constant.has_value();
  });
  return graph;
}

inline Graph load_corpus_model(const std::string& name) {
  return import_onnx(read_file(corpus("models/" + name + ".onnx"), limits::kModelBytes));
}

/// The declared shapes, with a batch of 1 and `size` for any other open size.
inline std::vector<Shape> input_shapes(const Graph& graph, std::int64_t size = 6) {
  std::vector<Shape> shapes;
  for (const ValueId id : graph.inputs) {
    Shape& shape = shapes.emplace_back(graph[id].shape.value());
    if (!shape.empty() && shape[0] < 0) shape[0] = 1;
    std::ranges::replace(shape, -1, size);
  }
  return shapes;
}

inline std::vector<Tensor> random_inputs(const Graph& graph, const std::vector<Shape>& shapes) {
  std::vector<Tensor> inputs;
  inputs.reserve(shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    inputs.push_back(random_tensor(graph[graph.inputs[i]].dtype.value(), shapes[i], 1000 + i));
  }
  return inputs;
}

inline std::unique_ptr<Executor> load(const Graph& graph) {
  return cpu::make_backend({})->compile(graph, nullptr)->create_executor();
}

inline std::vector<Tensor> run(const Graph& graph, const std::vector<Tensor>& inputs) {
  return load(graph)->run({.inputs = inputs});
}

inline std::string ops_of(const Graph& graph) {
  std::string ops;
  for (const Node& node : graph.nodes) ops += (ops.empty() ? "" : " ") + node.op;
  return ops;
}

/// Relative L2 error, of each output.
inline void expect_close(const std::vector<Tensor>& got, const std::vector<Tensor>& want,
                         double tolerance = 1e-4) {
  ASSERT_EQ(got.size(), want.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    ASSERT_EQ(got[i].dtype(), want[i].dtype()) << "output " << i;
    ASSERT_EQ(got[i].shape(), want[i].shape()) << "output " << i;
    const Tensor a = convert(got[i], DType::f64);
    const Tensor b = convert(want[i], DType::f64);
    const double* expected = b.values<const double>().data();
    double error = 0;
    double size = 0;
    for (const double value : a.values<const double>()) {
      error += (value - *expected) * (value - *expected);
      size += *expected * *expected;
      ++expected;
    }
    EXPECT_LE(std::sqrt(error), tolerance * std::sqrt(size)) << "output " << i;
  }
}

}  // namespace foveal::test
