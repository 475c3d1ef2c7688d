#include "tasks/heads/pooling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <string_view>

#include "core/error.h"
#include "core/shape.h"
#include "graph/builder.h"
#include "graph/onnx_io.h"
#include "tasks/feeding/config_files.h"
#include "tasks/feeding/json_fields.h"
#include "tasks/model_outputs.h"

namespace foveal {
namespace {

/// Past the batch, at most one axis is longer than 1.
bool is_one_vector(const Shape& shape) {
  return shape.size() <= 2 ||
         std::count(shape.begin() + 1, shape.end(), 1) + 2 >= std::ssize(shape);
}

/// The projection, else the library's own pooling, else the only vector that is not class scores,
/// else the last layer's tokens.
std::size_t choose_features(const Graph& graph, const std::string& asked) {
  const auto called = [&](std::string_view name) {
    const auto is_called = [&](ValueId id) { return graph[id].name == name; };
    return static_cast<std::size_t>(std::ranges::find_if(graph.outputs, is_called) -
                                    graph.outputs.begin());
  };
  const std::size_t none = graph.outputs.size();
  if (!asked.empty() || none == 1) return choose_output(graph, asked);
  for (const std::string_view name : {"image_embeds", "pooler_output", "x_norm_clstoken"}) {
    if (called(name) != none) return called(name);
  }
  std::vector<std::size_t> vectors;
  for (std::size_t index = 0; index < none; ++index) {
    const Value& output = graph[graph.outputs[index]];
    if (output.shape && is_one_vector(*output.shape) && output.name != "logits")
      vectors.push_back(index);
  }
  if (vectors.size() == 1) return vectors[0];
  const std::size_t tokens = called("last_hidden_state");
  return vectors.empty() && tokens != none ? tokens : choose_output(graph, asked);
}

/// How many of a transformer's `tokens` were put in front of the patches. The graph is specialized.
std::int64_t count_leading_tokens(const Graph& graph, std::int64_t tokens) {
  for (const Node& node : graph.nodes) {
    if (!node.is("Concat") || graph.constant(node.input(0)) == nullptr) continue;
    const Shape patches = graph[node.inputs.back()].shape.value_or(Shape{});
    const bool joins_tokens = patches.size() == 3 && (node.get_int("axis") + 3) % 3 == 1;
    if (joins_tokens && graph.constant(node.inputs.back()) == nullptr) {
      // A network that merges patches has fewer of them at its end.
      return patches[1] < tokens ? tokens - patches[1] : graph[node.input(0)].constant->shape()[1];
    }
  }
  return 0;
}

/// Boxes, probabilities and maps the size of the picture have the ranks of features too.
bool is_prediction(const Graph& graph, ValueId id, std::int64_t leading_tokens) {
  const Uses uses(graph);
  const Node* node = nullptr;
  while (uses.producer(id) >= 0 &&
         (node == nullptr || only_reshapes(*node) || node->op.ends_with("Linear"))) {
    node = &graph.nodes[uses.producer(id)];
    id = node->input(0);
    if (id == kNoValue) break;
  }
  return (is_any(node, {"Concat"}) && leading_tokens == 0) ||
         is_any(node, {"Sigmoid", "Softmax", "ArgMax", "TopK", "Gather", "GatherElements",
                       "GatherND", "Resize", "ConvTranspose"});
}

/// A feature map's height and width are in the canvas's proportions, and its channels are not.
std::vector<std::int64_t> axes_of_map(const Shape& shape, vision::Size canvas) {
  const auto misfit = [&](std::size_t axis) {
    return std::abs(std::log(static_cast<double>(shape[axis]) * canvas.width /
                             (static_cast<double>(shape[axis + 1]) * canvas.height)));
  };
  if (misfit(1) < misfit(2)) return {1, 2};
  return {2, 3};
}

/// What config.json says that the library does, or nothing if the graph must tell.
std::optional<Pooling> library_pooling(const Json& config) {
  const std::string type = text_of(config, "model_type");
  const std::string timm = text_of(config, "global_pool");
  if (timm == "avg" || type == "beit" || type == "data2vec-vision") return Pooling::mean;
  if (timm == "max") return Pooling::max;
  if ((!timm.empty() && timm != "token") || type.starts_with("siglip") ||
      type.starts_with("clip")) {
    fail<Unsupported>(
        "config.json says that the library pools with layers that this graph lacks; export the "
        "pooled output too, or set pooling in a recipe");
  }
  return std::nullopt;
}

}  // namespace

FeaturePool::FeaturePool(const Model& model, Recipe& recipe)
    : output_(choose_features(model.graph(), recipe.output)) {
  const Graph& graph = model.graph();
  const Value& declared = graph[graph.outputs[output_]];
  if (declared.shape && is_one_vector(*declared.shape)) return;

  const ImageInput input = require_image_input(graph);
  const vision::Size canvas = usual_canvas(model, input, recipe.input);
  const Graph sized = specialize_for(graph, input, canvas);
  const Value& features = sized[sized.outputs[output_]];
  const Shape shape = features.shape.value_or(Shape{});
  // Normalize refuses what is neither a vector nor features.
  if (is_one_vector(shape) || shape.size() > 4 || !features.is_static()) return;

  const bool are_tokens = shape.size() == 3;
  axes_ = are_tokens ? std::vector<std::int64_t>{1} : axes_of_map(shape, canvas);
  tokens_ = shape[1];
  leading_tokens_ = are_tokens ? std::min(count_leading_tokens(sized, tokens_), tokens_ - 1) : 0;
  if (!recipe.crop.pooling) {
    if (declared.name != "last_hidden_state" &&
        is_prediction(sized, sized.outputs[output_], leading_tokens_)) {
      fail(
          "the output \"{}\" has the shape {}, expected a vector for each crop; if it holds "
          "features, set pooling in a recipe",
          declared.name, shape_text(shape));
    }
    const std::optional<Pooling> stated = library_pooling(ConfigFiles(model, "embed").config);
    recipe.crop.pooling =
        stated.value_or(leading_tokens_ > 0 ? Pooling::class_token : Pooling::mean);
    recipe.origins.learn("pooling", stated ? "config.json" : "the graph");
  }
  pooling_ = recipe.crop.pooling;
  if (pooling_ == Pooling::class_token && !are_tokens) {
    fail("pooling is \"class_token\", but the output \"{}\" is a feature map, {}", declared.name,
         shape_text(shape));
  }
}

ValueId FeaturePool::append_to(Graph& graph) const {
  if (!pooling_) return graph.outputs[output_];
  GraphBuilder make(graph, "foveal");
  ValueId features = graph.outputs[output_];
  const auto pick_tokens = [&](std::int64_t first, std::int64_t end) {
    std::vector<std::int64_t> indices(end - first);
    std::iota(indices.begin(), indices.end(), first);
    return make.add("Gather", {features, make.ints(indices)}, {{"axis", std::int64_t{1}}});
  };
  if (pooling_ == Pooling::class_token) return pick_tokens(0, 1);
  if (leading_tokens_ > 0) features = pick_tokens(leading_tokens_, tokens_);
  features = make.add("Cast", {features}, {{"to", onnx_type(DType::f32)}});
  const std::string reduce = pooling_ == Pooling::mean ? "ReduceMean" : "ReduceMax";
  return make.opset() >= 18 ? make.add(reduce, {features, make.ints(axes_)})
                            : make.add(reduce, {features}, {{"axes", axes_}});
}

}  // namespace foveal
