#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "tasks/preprocessing.h"
#include "tasks/settings.h"
#include "vision/crop_math.h"

namespace foveal {

/// A built-in recipe, and the settings that go over it.
struct RecipeChoice {
  struct Layer {
    /// Where the settings came from, for messages.
    std::string origin;
    Settings settings;
  };

  /// Empty takes the default.
  std::string base;
  std::vector<Layer> layers;

  /// A name with a slash or a dot is a TOML file.
  static bool is_file(std::string_view name_or_file);
  static RecipeChoice open(const std::string& name_or_file);
  /// From a recipe's own TOML, whose key "base" may name a built-in one.
  static RecipeChoice of(Layer layer);

  /// Warns of the keys that only a face stage reads, unless that is `reader`.
  void warn_of_stage_keys(std::string_view reader) const;

  /// Recipe has `static Recipe built_in(name)` and `void read(Settings&)`.
  template <class Recipe>
  Recipe resolve(std::string_view default_base) const {
    Recipe recipe = Recipe::built_in(base.empty() ? default_base : base);
    for (Layer layer : layers) {
      with_context(layer.origin, [&] {
        recipe.read(layer.settings);
        layer.settings.refuse_unknown();
      });
    }
    return recipe;
  }
};

/// What a landmark's numbers count in.
enum class PointUnits : std::uint8_t {
  fraction,  ///< 0 to 1 across the crop.
  centred,   ///< -1 to 1.
  pixels,    ///< Pixels of the network's input.
};

/// How a box becomes a network's input, and what the network's output means.
struct CropRecipe {
  vision::CropShape shape = vision::CropShape::box;
  float margin = 1;
  Preprocessing input;

  /// The output to read. Empty takes the only one, or the only one of rank 2.
  std::string output;
  PointUnits units = PointUnits::fraction;
  /// Names for the attributes, one for each value of each output.
  std::vector<std::string> labels;
  /// What makes a mask classifier's numbers probabilities. Unset: from the end of its graph.
  std::optional<vision::Activation> activation;
  std::optional<int> mask_class;

  static CropRecipe built_in(std::string_view name);
  static bool is_built_in(std::string_view name);
  void read(Settings& settings);
  /// The part that an Embedder uses, as read() takes it.
  std::string to_toml() const;

  vision::CropRule rule() const { return {shape, margin, input.fit == Fit::centre}; }
};

}  // namespace foveal
