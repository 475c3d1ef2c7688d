// The tasks "semantic" and "dense": a class, or numbers such as depth, for each of a picture's
// pixels.
#include <algorithm>
#include <array>
#include <iterator>

#include "core/convert.h"
#include "core/error.h"
#include "graph/builder.h"
#include "graph/passes/passes.h"
#include "tasks/payloads.h"
#include "vision/resize_map.h"

namespace foveal {
namespace {

using vision::MapKind;
using vision::Sampling;

/// In the order of vision::Sampling.
constexpr std::array<std::string_view, 4> kSamplings{"bilinear", "corners", "bicubic", "nearest"};
// False, then true.
constexpr std::array<std::string_view, 2> kChannelPlaces{"first", "last"};
constexpr std::array<std::string_view, 2> kHoldings{"scores", "classes"};

/// A byte's last value stands for no class.
constexpr int kMostByteClasses = 255;

struct MapHead final : Head {
  /// Class ids are bytes if all of the model's surely fit one.
  vision::MapRule rule() const {
    const std::int64_t count = std::max<std::int64_t>(classes, std::ssize(schema.labels));
    return {kind, sampling, threshold, count > kMostByteClasses || (count == 0 && !gives_bytes)};
  }

  void append_to(ImageGraph& image) const override {
    GraphBuilder make(image.graph, "foveal");
    ValueId grid = image.graph.outputs[output];
    if (channels_last) {
      grid = make.add("Transpose", {grid}, {{"perm", std::vector<std::int64_t>{0, 3, 1, 2}}});
    }
    const vision::ResizeMap op{rule(), wanted_classes};
    image.graph.outputs = {op.add_to(image.graph, image.table, image.canvas, grid, channels)};
    remove_dead_nodes(image.graph);
  }

  PayloadSize payload_size(const vision::ImageRow& row) const override {
    const std::int64_t bytes =
        vision::kHeaderBytes + std::int64_t{row.width} * row.height * rule().pixel_bytes(channels);
    return {bytes, bytes};
  }

  std::vector<Tensor> read(std::span<const Tensor> outputs) const override {
    const vision::PayloadHeader header = header_of(outputs[0]);
    Shape shape{1, header.height, header.width};
    if (kind == MapKind::numbers && channels > 1) shape.push_back(channels);
    const DType id = rule().wide ? DType::i32 : DType::u8;
    const DType dtype = kind == MapKind::numbers ? DType::f32 : id;
    return {payload_part(outputs[0], vision::kHeaderBytes, dtype, shape)};
  }

  std::size_t output = 0;
  int channels = 1;
  bool channels_last = false;
  bool gives_bytes = false;
  MapKind kind = MapKind::numbers;
  Sampling sampling = Sampling::bilinear;
  float threshold = 0;
};

bool is_semantic(const Recipe& recipe) { return recipe.task == "semantic"; }

void read_map_keys(Settings& settings, Recipe& recipe) {
  MapSpec& map = recipe.map;
  Settings output = recipe.read_shared_keys(settings, recipe.output);
  set_if(map.channels_last, output.choice<bool>("channels", kChannelPlaces));
  set_if(map.sampling, output.choice<Sampling>("resize", kSamplings));
  if (is_semantic(recipe)) {
    set_if(map.holds_classes, output.choice<bool>("holds", kHoldings));
    if (const auto threshold = output.number("threshold", -1e4, 1e4)) {
      map.threshold = static_cast<float>(*threshold);
    }
  }
  output.refuse_unknown();
}

std::string write_map_keys(const Recipe& recipe) {
  const MapSpec& map = recipe.map;
  TomlWriter toml;
  toml.put_text("task", recipe.task);
  toml.put_text("name", recipe.name);
  recipe.write_shared_keys(toml);
  toml.put_text("name", recipe.output);
  if (map.channels_last) toml.put_choice("channels", kChannelPlaces, *map.channels_last);
  toml.put_choice("resize", kSamplings, map.sampling);
  if (map.holds_classes) toml.put_choice("holds", kHoldings, *map.holds_classes);
  if (map.threshold) toml.put("threshold", *map.threshold);
  return toml.text;
}

void bind_classes(MapHead& head, const ModelOutputs& outputs, const Recipe& recipe) {
  const DType dtype = outputs.values[head.output].dtype.value_or(DType::f32);
  head.gives_bytes = dtype == DType::u8 || dtype == DType::boolean;
  if (recipe.map.holds_classes.value_or(!is_float(dtype))) {
    if (head.channels > 1) fail("expected class ids, but there are {} channels", head.channels);
    head.kind = MapKind::classes;
    head.sampling = Sampling::nearest;
    return;
  }
  head.kind = MapKind::scores;
  head.classes = std::max(head.channels, 2);
  head.threshold =
      recipe.map.threshold.value_or(ends_in_probabilities(outputs.graph, head.output) ? 0.5F : 0);
}

std::unique_ptr<Head> bind_map(const Model& model, Recipe& recipe) {
  auto head = std::make_unique<MapHead>();
  const auto kind = is_semantic(recipe) ? Column::Kind::class_map : Column::Kind::number_map;
  head->schema = {"maps", {{"map", "map", kind}}};
  head->has_payload = true;
  head->output = choose_output(model.graph(), recipe.output);
  head->sampling = recipe.map.sampling;

  const ModelOutputs outputs(model, recipe.input);
  with_context(fmt::format("recipe {} does not fit the outputs {}", recipe.name, outputs.text()),
               [&] {
                 const Shape shape = outputs.shape(static_cast<int>(head->output));
                 if (shape.size() != 3 && shape.size() != 4)
                   fail("expected a map, [B,H,W] or [B,C,H,W]");
                 if (shape.size() == 4) {
                   head->channels_last =
                       recipe.map.channels_last.value_or(!vision::is_planar(outputs.input.layout));
                   head->channels = static_cast<int>(shape[head->channels_last ? 3 : 1]);
                   if (head->channels < 1) fail("the number of channels is not known");
                 }
                 if (is_semantic(recipe)) bind_classes(*head, outputs, recipe);
               });
  return head;
}

const RegisterHead kSemantic({.task = "semantic",
                              .usual_recipe = "segformer",
                              .read_keys = read_map_keys,
                              .write_keys = write_map_keys,
                              .bind = bind_map});
const RegisterHead kDense({.task = "dense",
                           .usual_recipe = "depth-anything",
                           .read_keys = read_map_keys,
                           .write_keys = write_map_keys,
                           .bind = bind_map});

}  // namespace
}  // namespace foveal
