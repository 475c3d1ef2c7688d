// Models that are not detectors: classifiers, embedders, and those that give a map of the picture.
#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/error.h"
#include "tasks/model_outputs.h"
#include "tasks/reading/readers.h"

namespace foveal::reading {
namespace {

/// A projection's length is a round number, and a count of classes seldom is.
constexpr std::int64_t kShortestVector = 128;
constexpr std::int64_t kVectorStep = 64;
constexpr int kFaceSide = 112;

bool has_leaf_from(const Formula& formula, std::initializer_list<std::string_view> ops) {
  return std::ranges::any_of(formula.leaves(),
                             [&](const Term* leaf) { return is_any(leaf->node, ops); });
}

/// It comes from pooling or a normalization, as the features before a last layer do.
bool holds_features(const Formula& formula) {
  return has_leaf_from(formula, {"GlobalAveragePool", "AveragePool", "GlobalMaxPool", "MaxPool",
                                 "ReduceMean", "LayerNormalization", "RMSNormalization",
                                 "BatchNormalization", "ReduceL2", "LpNormalization", "PRelu"}) ||
         (formula.has("ReduceSum") && formula.has("Div"));
}

bool is_imagenet_count(std::int64_t classes) {
  return classes == 1000 || classes == 1001 || classes == 21841 || classes == 21843;
}

/// Two or three numbers for each point of the usual sets for a hand or a face.
bool is_landmark_count(std::int64_t length) {
  return std::ranges::any_of(std::array{21, 68, 98, 106, 468, 478}, [&](int points) {
    return length == std::int64_t{2} * points || length == std::int64_t{3} * points;
  });
}

/// The classes of Cityscapes, VOC, ADE20K or COCO-Stuff.
bool is_scene_count(int classes) {
  return classes == 19 || classes == 21 || classes == 150 || classes == 171;
}

/// Reads one output.
class OutputReader {
 public:
  OutputReader(Evidence& evidence, int output)
      : evidence_(evidence), output_(output), shape_(evidence.shape(output)) {}

  Reading read() {
    if (shape_.size() < 2 || std::count(shape_.begin() + 1, shape_.end(), -1) > 0) return {};
    const auto longest = std::max_element(shape_.begin() + 1, shape_.end());
    if (std::count(shape_.begin() + 1, shape_.end(), 1) + 2 >= std::ssize(shape_)) {
      return read_vector(static_cast<int>(longest - shape_.begin()));
    }
    if (shape_.size() > 4) return {};
    // As many tokens as each has numbers look like a square map.
    if (shape_.size() == 3 && shape_[1] == shape_[2] && holds_tokens()) return embedder(kGraph);
    const bool is_planar = vision::is_planar(evidence_.input().layout);
    for (const bool channels_first : {is_planar, !is_planar}) {
      if (spans_picture(shape_.size() == 4 && channels_first ? 2 : 1))
        return read_map(channels_first);
    }
    if (shape_.size() != 3) return {};
    const Table tokens(evidence_, output_, 2);
    return is_called_features() || holds_features(tokens.column(0).formula) ? embedder(kGraph)
                                                                            : Reading();
  }

  bool is_called_features() const {
    return evidence_.is_called(output_, {"embed", "feat", "pooler", "hidden", "token"});
  }

 private:
  bool holds_tokens() const {
    const Table table(evidence_, output_, 2);
    return is_called_features() ||
           has_leaf_from(table.column(0).formula, {"LayerNormalization", "RMSNormalization"});
  }

  /// Nearly all of a vector of points lies on the picture, where about half of all logits are
  /// negative.
  bool may_hold_points() const {
    const Tensor* seen = evidence_.probe(output_, "imagenet");
    if (seen == nullptr) return false;
    const std::span<const float> values = seen->values<const float>();
    const auto positive = std::ranges::count_if(values, [](float value) { return value > 0; });
    return 3 * positive >= 2 * std::ssize(values);
  }

  /// Depth Anything's patches are 14 pixels wide. Any other network halves its input, again and
  /// again.
  std::string_view dense_family() const {
    if (has_ultralytics_names()) return "yolo-depth";
    const auto cuts_patches = [](const Node& node) {
      return node.is("Conv") && node.get_ints("strides") == Shape{14, 14};
    };
    return std::ranges::any_of(evidence_.graph().nodes, cuts_patches) ? "depth-anything" : "midas";
  }

  Reading task(std::string_view recipe, const char* source) const {
    Reading reading{.recipe = std::string(recipe), .task_source = source};
    if (evidence_.outputs() > 1) reading.set_text("name", evidence_.name(output_), source);
    return reading;
  }

  Reading classifier(std::string_view activation, const char* source) const {
    Reading reading = task(
        activation == "none" && has_ultralytics_names() ? "yolo-classify" : "imagenet", source);
    reading.set_text("activation", activation, activation == "none" ? kGraph : kAssumed);
    return reading;
  }

  /// An export of theirs keeps these when it loses its metadata.
  bool has_ultralytics_names() const {
    const Graph& graph = evidence_.graph();
    return graph[graph.inputs[0]].name == "images" && evidence_.name(output_) == "output0" &&
           evidence_.has_operator("Conv");
  }

  bool is_face_sized() const {
    return evidence_.input().size.width == kFaceSide && evidence_.input().size.height == kFaceSide;
  }
  bool is_person_sized() const {
    const vision::Size size = evidence_.input().size;
    return size.width > 0 && size.height >= 2 * size.width;
  }

  /// An Embedder chooses among several outputs by itself.
  Reading embedder(const char* source) const {
    if (is_face_sized()) return {.recipe = "arcface", .task_source = source};
    return {.recipe = is_person_sized() ? "boxmot" : "backbone", .task_source = source};
  }

  Reading refusal(std::string_view doubt) const {
    return {.refusal = fmt::format("the output \"{}\" {}", evidence_.name(output_), doubt)};
  }

  Reading read_vector(int axis) const {
    if (!evidence_.is_real(output_)) return {};
    const Statements& stated = evidence_.statements();
    const std::int64_t length = shape_[axis];
    const Table table(evidence_, output_, axis);
    const TracedColumn& column = table.column(0);
    if (column.role == Role::probability && !holds_features(column.formula)) {
      return classifier("none", kGraph);
    }
    if (column.formula.softmax_size() == length) {
      return classifier(column.role == Role::probability ? "none" : "softmax", kGraph);
    }
    if (column.role == Role::probability && column.formula.has("Sigmoid")) {
      return classifier("none", kGraph);
    }
    const std::string_view for_logits =
        length == 1 || stated.is_multi_label ? "sigmoid" : "softmax";
    if (stated.task == "classify") return classifier(for_logits, kMetadata);
    if (is_called_features()) return embedder(kAssumed);
    if (stated.classes == length) return classifier(for_logits, stated.classes_source);
    const bool is_traced = column.layer() != nullptr || holds_features(column.formula);
    if (evidence_.is_called(output_, {"logit"}) || (is_traced && is_imagenet_count(length))) {
      return classifier(for_logits, kAssumed);
    }

    const bool is_round = length >= kShortestVector && length % kVectorStep == 0;
    if (column.role != Role::raw) {
      if (is_traced && length >= kShortestVector) return embedder(kGraph);
    } else if (!is_round) {
      if (length > 1 && !(is_landmark_count(length) && may_hold_points()))
        return classifier(for_logits, kAssumed);
    } else if (is_face_sized() || is_person_sized() || !has_bias(column)) {
      return embedder(kAssumed);
    }
    return refusal(
        "may hold class scores, an embedding or some other numbers: to classify, give a recipe "
        "such as imagenet; to embed, give a recipe such as boxmot");
  }

  static bool has_bias(const TracedColumn& column) {
    return column.layer()->node->input(2) != kNoValue || column.formula.has("Add");
  }

  /// Whether the axis and the next are in the canvas's proportions, give or take a cell.
  bool spans_picture(std::size_t axis) const {
    const vision::Size canvas = evidence_.canvas();
    const std::int64_t height = shape_[axis];
    const std::int64_t width = shape_[axis + 1];
    const std::int64_t misfit = std::abs(height * canvas.width - width * canvas.height);
    if (shape_.size() == 3) return misfit == 0 || (misfit < canvas.width && !is_called_features());
    return height > 1 && misfit <= std::max(canvas.width, canvas.height);
  }

  Reading read_map(bool channels_first) const {
    const Statements& stated = evidence_.statements();
    const std::optional<int> axis =
        shape_.size() == 3 ? std::nullopt : std::optional(channels_first ? 1 : 3);
    const Table table(evidence_, output_, axis);
    const TracedColumn& column = table.column(0);
    const int channels = table.width();
    const auto map = [&](std::string_view recipe, const char* source) {
      Reading reading = task(recipe, source);
      if (axis) reading.set_text("channels", channels_first ? "first" : "last", kGraph);
      return reading;
    };
    if (stated.task == "semantic") return map("yolo-semantic", kMetadata);
    if (stated.task == "depth") return map("yolo-depth", kMetadata);
    if (channels == 1 && (column.role == Role::class_id || !evidence_.is_real(output_))) {
      Reading reading = map(has_ultralytics_names() ? "yolo-semantic" : "segformer", kGraph);
      reading.set_text("holds", "classes", kGraph);
      return reading;
    }
    if (channels == 1) return map(dense_family(), kGraph);
    if (stated.classes == channels) return map("segformer", stated.classes_source);
    if (column.formula.softmax_size() == channels) return map("segformer", kGraph);

    const std::int64_t height = shape_[channels_first ? 2 : 1];
    const bool is_coarse = 16 * height <= evidence_.canvas().height;
    if (is_called_features() || (is_coarse && column.role != Role::raw &&
                                 column.role != Role::probability && channels >= kShortestVector)) {
      return embedder(kGraph);
    }
    // Three channels are as often a picture. Coarse ones may be heat maps, or a raw detector's.
    const bool is_logits =
        column.role == Role::raw || has_leaf_from(column.formula, {"Resize", "Upsample"});
    if (evidence_.is_called(output_, {"logit"}) ||
        (is_logits && height == evidence_.canvas().height && channels != 3) ||
        (is_logits && !is_coarse && is_scene_count(channels))) {
      return map("segformer", kAssumed);
    }
    if (is_coarse) return {};
    return refusal(
        "may hold a score for each class at each pixel, or some other numbers there: give a "
        "recipe file with task = \"semantic\" or task = \"dense\"");
  }

  Evidence& evidence_;
  int output_;
  const Shape& shape_;
};

}  // namespace

Reading read_other_task(Evidence& evidence) {
  const std::vector<int> outputs = evidence.candidates();
  if (outputs.empty()) return {};
  if (outputs.size() == 1) return OutputReader(evidence, outputs[0]).read();
  // A task's own result comes before the features that led to it.
  for (const int output : outputs) {
    const std::string& name = evidence.name(output);
    if (name == "logits" || name == "predicted_depth") return OutputReader(evidence, output).read();
  }
  for (const int output : outputs) {
    OutputReader reader(evidence, output);
    if (!reader.is_called_features()) continue;
    const auto is_alike = [&](int other) {
      return OutputReader(evidence, other).is_called_features();
    };
    if (std::ranges::all_of(outputs, is_alike)) return reader.read();
  }
  // Auxiliary heads, as DeepLab's and Inception's, repeat the first output.
  const auto is_repeat = [&](int other) {
    return evidence.shape(other) == evidence.shape(outputs[0]);
  };
  if (std::ranges::all_of(outputs, is_repeat)) {
    Reading reading = OutputReader(evidence, outputs[0]).read();
    // They may as well be other attributes, such as an age beside a gender.
    if (const auto name = reading.facts.find("name"); name != reading.facts.end()) {
      name->second.source = kAssumed;
      for (const int other : std::span(outputs).subspan(1)) {
        if (!evidence.is_called(other, {"aux"})) reading.unread.push_back(evidence.name(other));
      }
    }
    return reading;
  }
  return {.refusal = fmt::format(
              "the outputs {} are not those of any detector that foveal can read, and any of them "
              "may be the result; name one in a recipe file, as output = {}",
              evidence.text(), toml_string(evidence.name(outputs[0])))};
}

}  // namespace foveal::reading
