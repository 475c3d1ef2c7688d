#include "tasks/feeding/graph_scaling.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string_view>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "core/convert.h"
#include "core/error.h"
#include "graph/ops/op_info.h"
#include "tasks/image_input.h"

namespace foveal {
namespace {

using Channels = std::array<double, 3>;

/// These move, pick or round a picture's values, but keep their range.
constexpr auto kRangeKeepers = std::to_array<std::string_view>(
    {"Identity", "Cast", "CastLike", "Transpose", "Resize", "Pad", "Gather", "Slice", "Split",
     "Concat", "Clip", "Round", "QuantizeLinear", "DequantizeLinear"});

/// What the graph makes of a channel's value x ahead of its first layer: (x - zero) * gain.
struct OwnScaling {
  Channels zero{};
  Channels gain{1, 1, 1};
  /// It takes the picture apart first, and so may swap its channels.
  bool picks = false;
  /// It adds a level back, so its input is centred already, whatever it does afterwards.
  bool uncentres = false;

  void multiply(const Channels& by) {
    for (int c = 0; c < 3; ++c) gain[c] *= by[c];
  }
  void subtract(const Channels& amount) {
    for (int c = 0; c < 3; ++c) zero[c] += amount[c] / gain[c];
    uncentres |= std::ranges::max(zero) < -0.2;
  }
  bool subtracts() const { return zero != Channels{}; }

  /// The value of white in the input that this arithmetic was written for: 255 or 1. A mean lies
  /// near the middle of the range, and a lone factor turns one of the two ranges into another.
  std::optional<double> white() const {
    const auto all_within = [](const Channels& values, double low, double high) {
      return std::ranges::all_of(values,
                                 [&](double value) { return value >= low && value <= high; });
    };
    if (uncentres) return std::nullopt;
    if (all_within(zero, 50, 205)) return 255;
    if (all_within(zero, 0.2, 0.8)) return 1;
    if (all_within(gain, 1.0 / 300, 1.0 / 50)) return 255;
    if (all_within(gain, 200, 300) && !subtracts()) return 1;
    return std::nullopt;
  }

  /// ImageNet's mean is redder than it is blue, so its order is that of the channels.
  std::optional<vision::Colours> colours(double level) const {
    const auto is_mean = [&](const Channels& mean) {
      return std::ranges::equal(zero, mean, [&](double own, double usual) {
        return std::abs(own / level - usual) < 0.01;
      });
    };
    if (picks) return std::nullopt;
    if (is_mean({0.485, 0.456, 0.406})) return vision::Colours::rgb;
    if (is_mean({0.406, 0.456, 0.485})) return vision::Colours::bgr;
    return std::nullopt;
  }
};

/// Follows the picture from the graph's input for as long as only constants touch it.
class InputTrace {
 public:
  explicit InputTrace(const Graph& graph) : graph_(graph), uses_(graph) {}

  OwnScaling from(ValueId id) const {
    OwnScaling scaling;
    for (const Node* node = reader_of(id); node != nullptr; node = reader_of(id)) {
      if (!keeps_range(*node, id) && !add_step(*node, id, scaling)) break;
      const bool picks = node->is("Gather") || node->is("Slice") || node->is("Split");
      scaling.picks |= picks && !scaling.subtracts();
      id = node->outputs[0];
    }
    return scaling;
  }

 private:
  /// The one node that reads the value's numbers. Where the channels are taken apart, the first
  /// stands for all.
  const Node* reader_of(ValueId id) const {
    std::vector<const Node*> readers;
    for (const int index : uses_.consumers(id)) {
      const Node& node = graph_.nodes[index];
      if (!node.is("Shape") && !node.is("Size")) readers.push_back(&node);
    }
    const auto picks = [](const Node* node) { return node->is("Gather") || node->is("Slice"); };
    const bool is_one =
        readers.size() == 1 || (!readers.empty() && std::ranges::all_of(readers, picks));
    return is_one && !readers[0]->outputs.empty() ? readers[0] : nullptr;
  }

  static bool keeps_range(const Node& node, ValueId id) {
    return (node.input(0) == id || node.is("Concat")) && node.domain.empty() &&
           (op_info(node).kind == OpKind::reshape ||
            std::ranges::count(kRangeKeepers, node.op) > 0);
  }

  /// Exporters leave casts and reshapes between a constant and its use.
  std::optional<Tensor> constant_of(ValueId id, int depth = 4) const {
    if (id == kNoValue) return std::nullopt;
    if (const Tensor* constant = graph_.constant(id)) return *constant;
    if (depth == 0 || uses_.producer(id) < 0) return std::nullopt;
    const Node& node = graph_.nodes[uses_.producer(id)];
    if (node.outputs.size() != 1 || !node.captures.empty()) return std::nullopt;
    if (keeps_range(node, node.input(0)) && !node.is("Gather") && !node.is("Concat") &&
        !node.op.ends_with("Linear")) {
      return constant_of(node.input(0), depth - 1);
    }
    std::vector<Tensor> inputs;
    for (const ValueId input : node.inputs) {
      const std::optional<Tensor> tensor = constant_of(input, depth - 1);
      if (!tensor || tensor->size() > 4) return std::nullopt;
      inputs.push_back(*tensor);
    }
    if (op_info(node).kind != OpKind::elementwise && !node.op.ends_with("Linear"))
      return std::nullopt;
    std::vector<const Tensor*> pointers(inputs.size());
    std::ranges::transform(inputs, pointers.begin(), [](const Tensor& tensor) { return &tensor; });
    return cpu::evaluate(node, pointers).at(0);
  }

  std::optional<Channels> channels_of(ValueId id) const {
    const std::optional<Tensor> tensor = constant_of(id);
    if (!tensor || (tensor->size() != 1 && tensor->size() != 3)) return std::nullopt;
    const std::vector<double> values = to_vector<double>(*tensor);
    return Channels{values.front(), values[values.size() / 2], values.back()};
  }

  bool add_step(const Node& node, ValueId id, OwnScaling& scaling) const {
    const bool is_first = node.input(0) == id;
    if (node.is("BatchNormalization") && is_first) {
      // Its running mean is that of the pictures that it was trained on. What follows is a layer.
      if (const std::optional<Channels> mean = channels_of(node.input(3));
          mean && !scaling.subtracts()) {
        OwnScaling with_mean = scaling;
        with_mean.subtract(*mean);
        if (with_mean.white()) scaling = with_mean;
      }
      return false;
    }
    const bool adds = node.is("Add") || (node.is("Sub") && is_first);
    const bool multiplies = node.is("Mul") || (node.is("Div") && is_first);
    if (!adds && !multiplies) return false;
    std::optional<Channels> operand = channels_of(node.input(is_first ? 1 : 0));
    if (!operand || (multiplies && std::ranges::count(*operand, 0) > 0)) return false;
    for (double& value : *operand)
      value = node.is("Add") ? -value : node.is("Div") ? 1 / value : value;
    adds ? scaling.subtract(*operand) : scaling.multiply(*operand);
    return true;
  }

  const Graph& graph_;
  Uses uses_;
};

/// Nothing is done to a picture of bytes anyway.
OwnScaling own_scaling(const Graph& graph) {
  const std::optional<ImageInput> input = find_image_input(graph);
  if (!input || input->dtype == DType::u8) return {};
  return InputTrace(graph).from(graph.inputs[input->index]);
}

}  // namespace

bool takes_raw_pixels(const Graph& graph) { return own_scaling(graph).white() == 255; }

void follow_graph_scaling(const Graph& graph, Recipe& recipe) {
  const std::array keys{"input.scale", "input.mean", "input.std"};
  Origins& origins = recipe.origins;
  if (std::ranges::any_of(keys, [&](const char* key) { return origins.is_stated(key); })) return;
  const OwnScaling own = own_scaling(graph);
  const std::optional<double> white = own.white();
  if (!white) return;

  Preprocessing& input = recipe.input;
  if (const auto colours = own.colours(*white);
      colours && origins.source_of("input.colours").empty()) {
    input.colours = *colours;
    origins.learn("input.colours", "the graph");
  }
  const std::string source = origins.source_of("input.mean");
  const bool only_rescales = !own.subtracts() && std::abs(own.gain[0] / input.scale - 1) < 0.01;
  if (only_rescales && !source.empty() && source != "the graph") {
    // The normalization that a file states is still to do, now ahead of the graph's factor.
    for (double& mean : input.mean) mean /= input.scale;
    input.scale = 1;
    origins.learn("input.scale", "the graph");
    return;
  }
  const bool centred = input.mean != Channels{};
  input.scale = *white / 255;
  input.mean = {};
  input.deviation = {1, 1, 1};
  for (const char* key : keys) origins.learn(key, "the graph");
  if (!input.fill && centred && own.subtracts()) {
    // Padding with the mean is 0 after normalizing, which now happens in the graph.
    input.fill = own.zero;
    for (double& level : *input.fill) level = std::clamp(level / input.scale, 0.0, 255.0);
  }
}

}  // namespace foveal
