// The task "embed": a vector of length 1 for each crop. The face stages share its recipe keys.
#include <array>

#include "core/convert.h"
#include "core/error.h"
#include "tasks/head.h"
#include "tasks/heads/pooling.h"
#include "vision/crops.h"

namespace foveal {
namespace {

// In the order of their enumerations.
constexpr std::array<std::string_view, 3> kCropShapes{"box", "square", "aligned"};
constexpr std::array<std::string_view, 3> kPointUnits{"fraction", "centred", "pixels"};
constexpr std::array<std::string_view, 3> kPoolings{"class_token", "mean", "max"};

struct EmbedHead final : Head {
  EmbedHead(const Model& model, Recipe& recipe) : pool(model, recipe) {}

  void append_to(ImageGraph& image) const override {
    Graph& graph = image.graph;
    graph.outputs = {vision::add_normalize(graph, pool.append_to(graph)), image.valid};
  }

  std::vector<Tensor> read(std::span<const Tensor> outputs) const override {
    return {outputs[0], convert(outputs[1], DType::boolean)};
  }

  FeaturePool pool;
};

/// These keys may stand in [output] or, as is handier in a pack's table, at the top.
void read_stage_keys(Settings& settings, Recipe& recipe) {
  set_if(recipe.crop.units, settings.choice<PointUnits>("units", kPointUnits));
  set_if(recipe.activation, settings.choice<vision::Activation>("activation", kActivations));
  set_if(recipe.crop.mask_class, settings.integer("mask_class", 0, 1 << 16));
  set_if(recipe.crop.pooling, settings.choice<Pooling>("pooling", kPoolings));
  if (settings.has("pooling")) recipe.origins.state("pooling");
}

void read_embed_keys(Settings& settings, Recipe& recipe) {
  if (settings.has("base")) recipe.origins.state("base");
  set_if(recipe.crop.shape, settings.choice<vision::CropShape>("crop", kCropShapes));
  set_if(recipe.crop.margin, settings.number("margin", 0.1, 10));
  if (settings.has("margin") && recipe.crop.shape != vision::CropShape::square) {
    fail("margin applies only to crop = \"square\"");
  }
  read_stage_keys(settings, recipe);
  Settings output = recipe.read_shared_keys(settings, recipe.output);
  const Fit fit = recipe.input.fit;
  if (fit != Fit::stretch && fit != Fit::centre && fit != Fit::crop) {
    fail(R"(a crop's input.fit is "stretch", "centre" or "crop")");
  }
  read_stage_keys(output, recipe);
  output.refuse_unknown();
}

/// What only a face stage reads is left out.
std::string write_embed_keys(const Recipe& recipe) {
  TomlWriter toml;
  if (!recipe.name.empty()) toml.put_text("name", recipe.name);
  toml.put_choice("crop", kCropShapes, recipe.crop.shape);
  if (recipe.crop.shape == vision::CropShape::square) toml.put("margin", recipe.crop.margin);
  toml.put_text("output", recipe.output);
  if (recipe.crop.pooling) toml.put_choice("pooling", kPoolings, *recipe.crop.pooling);
  return toml.text + "\n[input]\n" + recipe.input.to_toml();
}

std::unique_ptr<Head> bind_embed(const Model& model, Recipe& recipe) {
  recipe.warn_of_stage_keys("an Embedder");
  // A box has no points to align by, so a face is taken as aligned already.
  if (recipe.crop.shape == vision::CropShape::aligned) recipe.crop.shape = vision::CropShape::box;
  auto head = std::make_unique<EmbedHead>(model, recipe);
  head->schema = {
      "embeddings",
      {{"vectors", "vector", Column::Kind::vector}, {"valid", "valid", Column::Kind::flag}}};
  head->takes_crops = true;
  return head;
}

const RegisterHead kEmbed({.task = "embed",
                           .usual_recipe = "boxmot",
                           .read_keys = read_embed_keys,
                           .write_keys = write_embed_keys,
                           .bind = bind_embed});

}  // namespace
}  // namespace foveal
