#include "tasks/feeding/config_files.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "engine/notices.h"
#include "tasks/feeding/json_fields.h"
#include "tasks/feeding/processors.h"
#include "tasks/image_input.h"

namespace foveal {
namespace {

/// With fewer layers than this, a graph is no backbone, and the width of one says nothing of it.
constexpr int kFewestBackboneLayers = 8;

/// What a graph shows of the network that it was exported from.
struct NetworkFacts {
  explicit NetworkFacts(const Graph& graph) {
    int layers = 0;
    for (const Value& value : graph.values) {
      if (!value.constant || value.constant->shape().size() < 2) continue;
      widths.insert(value.constant->shape().begin(), value.constant->shape().end());
      layers += value.constant->size() >= 256 ? 1 : 0;
    }
    is_backbone = layers >= kFewestBackboneLayers;
    for (const Node& node : graph.nodes) {
      attends |= node.op == "Softmax" || node.op.ends_with("Attention");
      normalizes_layers |= node.op.ends_with("LayerNormalization") || node.op == "Sqrt";
    }
    for (const ValueId id : graph.outputs) {
      const Shape shape = graph[id].shape.value_or(Shape{});
      if (shape.size() == 2 && shape[1] > 0) vectors.insert(shape[1]);
    }
  }

  /// Every size of every weight.
  std::set<std::int64_t> widths;
  /// The lengths of the outputs that are declared as vectors.
  std::set<std::int64_t> vectors;
  bool is_backbone = false;
  bool attends = false;
  bool normalizes_layers = false;
};

/// The last number under the first of `keys` that has one, or 0.
std::int64_t count_in(const Json& config, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    const Json& value = field_of(config, key);
    const double count =
        as_number(value.is_array() && !value.empty() ? value.back() : value).value_or(0);
    if (count >= 1 && count < 1e9) return static_cast<std::int64_t>(count);
  }
  return 0;
}

std::int64_t class_count(const Json& config) {
  // transformers may save two such names for a model that has no classes.
  const Json& names = field_of(config, "id2label");
  if (names.size() == 2 && text_of(names, "1") == "LABEL_1") return 0;
  return names.is_structured() ? static_cast<std::int64_t>(names.size())
                               : count_in(config, {"num_classes"});
}

/// Compares the files with the graph.
class Comparison {
 public:
  Comparison(const Graph& graph, const ConfigFiles& files)
      : graph_(graph),
        files_(files),
        config_(files.config),
        facts_(graph),
        width_(count_in(config_, {"num_features", "d_model", "hidden_sizes", "hidden_size"})),
        classes_(class_count(config_)) {}

  bool confirms() const {
    const bool has_width = facts_.is_backbone && facts_.widths.contains(width_);
    return files_.has_transformers_names || has_width;
  }

  /// Some output has a length that the files give, if any has one at all.
  bool outputs_agree() const {
    const std::array lengths{classes_, width_, count_in(config_, {"projection_dim"})};
    return facts_.vectors.empty() || files_.has_transformers_names ||
           std::ranges::any_of(lengths,
                               [&](auto length) { return facts_.vectors.contains(length); });
  }

  /// Why the files are another model's, or "".
  std::string conflict(std::string_view task) const {
    if (std::string why = network_conflict(); !why.empty()) return why;
    if (task.empty() || files_.has_transformers_names) return "";
    if (!suits(task)) return fmt::format("it is not for a model of the task {}", task);
    // A model that was fine-tuned for other classes may have kept its files.
    if (task == "classify" && classes_ > 0 && !outputs_agree() && !confirms()) {
      return fmt::format("it has {} classes, but the model does not", classes_);
    }
    return "";
  }

 private:
  std::string network_conflict() const {
    const std::optional<ImageInput> input = find_image_input(graph_);
    const Json& shape = field_of(timm_settings(config_), "input_size");
    const double channels = shape.is_array() && shape.size() == 3
                                ? as_number(shape.front()).value_or(0)
                                : count_in(config_, {"num_channels"});
    if (input && channels > 0 && channels != input->channels) {
      return fmt::format("it has {} channels, but the model takes {}", channels, input->channels);
    }
    if (!facts_.is_backbone) return "";
    if (width_ > 0 && !facts_.widths.contains(width_)) {
      return fmt::format("it has layers of width {}, but the model has none", width_);
    }
    if (!facts_.attends &&
        count_in(config_, {"num_attention_heads", "encoder_attention_heads"}) > 0) {
      return "it has attention layers, but the model has none";
    }
    return "";
  }

  bool suits(std::string_view task) const {
    const bool gives_vector = task == "classify" || task == "embed";
    if (timm_settings(config_).is_object()) return gives_vector;
    const Processor* processor = find_processor(files_.processor, config_);
    const bool detects = processor != nullptr && processor->is_for_detector();
    if (task == "detect") return detects && (facts_.normalizes_layers || !facts_.is_backbone);
    if (gives_vector || detects) return !detects;
    return confirms() || (processor != nullptr &&
                          (processor->quirk == Quirk::dpt || processor->name == "Segformer"));
  }

  const Graph& graph_;
  const ConfigFiles& files_;
  const Json& config_;
  NetworkFacts facts_;
  std::int64_t width_;
  std::int64_t classes_;
};

/// timm's names may be keys, such as WordNet's, to a table of descriptions.
Labels timm_labels(const Json& config) {
  const Json& own = field_of(config, "label_names");
  const Json& names = own.is_null() ? field_of(timm_settings(config), "label_names") : own;
  if (!names.is_structured()) return {};
  Labels labels = labels_in(names);
  for (std::string& name : labels.names) {
    const std::string description = text_of(field_of(config, "label_descriptions"), name);
    if (!description.empty()) name = description;
  }
  return labels;
}

Labels rf_detr_labels(const Json& contract, std::size_t classes) {
  const Json& by_id = field_of(contract, "class_id_to_name");
  const Json& names = by_id.empty() ? field_of(contract, "class_names") : by_id;
  if (names.empty()) return {};
  Labels labels = labels_in(names);
  // Its head has a column more than it has classes.
  labels.names.resize(std::max(labels.names.size(), classes));
  labels.has_ids = true;
  return labels;
}

}  // namespace

ConfigFiles::ConfigFiles(const Model& model, std::string_view task)
    : has_transformers_names(foveal::has_transformers_names(model.graph())) {
  if (describes_itself(model.graph())) return;
  const Json& found = model.configs();
  config = field_of(found, "config");
  processor = field_of(found, "processor");
  processor_file = text_of(found, "processor_file");
  if (config.is_null() && processor.is_null()) return;

  const Comparison comparison(model.graph(), *this);
  are_confirmed = comparison.confirms() && comparison.outputs_agree();
  const bool are_distant = found.contains("are_distant");
  const std::string conflict = comparison.conflict(task);
  if (conflict.empty() && (are_confirmed || !are_distant)) return;
  if (!are_distant && (!processor.is_null() || timm_settings(config).is_object())) {
    warn_of_foreign_file(model, processor.is_null() ? "config.json" : processor_file, conflict);
  }
  config = processor = nullptr;
}

Labels stated_labels(const Model& model, std::size_t classes) {
  const auto& metadata = model.graph().metadata;
  const Json config = ConfigFiles(model).config;
  Labels labels;
  try {
    if (metadata.contains(kRfDetrKey)) {
      labels = rf_detr_labels(parse_json(metadata.at(kRfDetrKey)), classes);
    } else {
      labels = config.contains("id2label") ? labels_in(config["id2label"]) : timm_labels(config);
    }
  } catch (const Error& error) {
    log(LogLevel::warning, "{}: {} gives no labels: {}", model.name(),
        config.is_null() ? "the metadata" : "config.json", error.what());
  }
  return classes > 0 && labels.names.size() == classes ? labels : Labels();
}

bool has_transformers_names(const Graph& graph) {
  const auto is_theirs = [&](ValueId id) {
    const std::string& name = graph[id].name;
    return name == "pixel_values" || name == "last_hidden_state" || name == "pooler_output" ||
           name == "pred_boxes" || name == "predicted_depth";
  };
  return std::ranges::any_of(graph.inputs, is_theirs) ||
         std::ranges::any_of(graph.outputs, is_theirs);
}

void warn_of_foreign_file(const Model& model, std::string_view file, std::string_view why) {
  log_once(LogLevel::warning, fmt::format("{}: {} is taken for another model's, and not used: {}",
                                          model.name(), file, why));
}

}  // namespace foveal
