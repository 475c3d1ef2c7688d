#include "tasks/crop_recipe.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "core/log.h"

namespace foveal {
namespace {

using vision::Colours;
using vision::CropShape;
using Triple = std::array<double, 3>;

constexpr std::array<std::string_view, 3> kShapeNames{"box", "square", "aligned"};
constexpr std::array<std::string_view, 3> kUnitNames{"fraction", "centred", "pixels"};
constexpr std::array<std::string_view, 3> kActivationNames{"none", "sigmoid", "softmax"};

struct Levels {
  double scale;
  Triple mean;
  Triple deviation;
};

constexpr Levels kImageNet{1 / 255.0, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
constexpr Levels kSigned{1, {127.5, 127.5, 127.5}, {127.5, 127.5, 127.5}};
constexpr Levels kUnit{1 / 255.0, {}, {1, 1, 1}};
constexpr Levels kRaw{1, {}, {1, 1, 1}};

struct BuiltIn {
  std::string_view name;
  CropShape shape;
  float margin;
  vision::Size size;
  Colours colours;
  Levels levels;
  bool padded = false;
};

constexpr std::array kBuiltIn{
    BuiltIn{"boxmot", CropShape::box, 1, {128, 256}, Colours::rgb, kImageNet},
    BuiltIn{"boxmot-pad", CropShape::box, 1, {128, 256}, Colours::rgb, kImageNet, true},
    BuiltIn{"boxmot-clip", CropShape::box, 1, {128, 256}, Colours::rgb, kSigned},
    BuiltIn{"classifier", CropShape::box, 1, {224, 224}, Colours::rgb, kImageNet},
    BuiltIn{"arcface", CropShape::aligned, 1, {112, 112}, Colours::rgb, kSigned},
    BuiltIn{"arcface-raw", CropShape::aligned, 1, {112, 112}, Colours::rgb, kRaw},
    BuiltIn{"pfld", CropShape::square, 1.1F, {112, 112}, Colours::bgr, kUnit},
    BuiltIn{"ssrnet", CropShape::square, 1.4F, {64, 64}, Colours::bgr, kImageNet},
};

const BuiltIn* find_built_in(std::string_view name) {
  const auto* found = std::ranges::find(kBuiltIn, name, &BuiltIn::name);
  return found == kBuiltIn.end() ? nullptr : found;
}

}  // namespace

bool RecipeChoice::is_file(std::string_view name_or_file) {
  return name_or_file.find_first_of("/.") != std::string_view::npos;
}

RecipeChoice RecipeChoice::open(const std::string& name_or_file) {
  if (!is_file(name_or_file)) return {.base = name_or_file};
  return of({name_or_file, Settings::read(name_or_file)});
}

RecipeChoice RecipeChoice::of(Layer layer) {
  RecipeChoice choice;
  choice.base =
      with_context(layer.origin, [&] { return layer.settings.text("base").value_or(""); });
  choice.layers.push_back(std::move(layer));
  return choice;
}

bool CropRecipe::is_built_in(std::string_view name) { return find_built_in(name) != nullptr; }

CropRecipe CropRecipe::built_in(std::string_view name) {
  const BuiltIn* known = find_built_in(name);
  if (known == nullptr) {
    std::vector<std::string_view> names(kBuiltIn.size());
    std::ranges::transform(kBuiltIn, names.begin(), &BuiltIn::name);
    fail("there is no crop recipe \"{}\": expected a TOML file or one of {}", name,
         fmt::join(names, ", "));
  }
  CropRecipe recipe{.shape = known->shape, .margin = known->margin};
  recipe.input.size = known->size;
  recipe.input.colours = known->colours;
  recipe.input.scale = known->levels.scale;
  recipe.input.mean = known->levels.mean;
  recipe.input.deviation = known->levels.deviation;
  if (known->padded) {
    recipe.input.fit = Fit::centre;
    recipe.input.fill = Triple{124, 116, 104};
  }
  return recipe;
}

void RecipeChoice::warn_of_stage_keys(std::string_view reader) const {
  constexpr auto kReaders =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"units", "landmarks"},
                                                                    {"labels", "attributes"},
                                                                    {"activation", "mask"},
                                                                    {"mask_class", "mask"}});
  for (const Layer& layer : layers) {
    for (const auto& [key, stage] : kReaders) {
      if (stage == reader || !layer.settings.has(key)) continue;
      log(LogLevel::warning, "{}: {} has no effect: it is for the {} stage, not {}", layer.origin,
          key, stage, reader);
    }
  }
}

void CropRecipe::read(Settings& settings) {
  shape = settings.choice<CropShape>("crop", kShapeNames).value_or(shape);
  margin = static_cast<float>(settings.number("margin", 0.1, 10).value_or(margin));
  if (settings.has("margin") && shape != CropShape::square) {
    fail("margin applies only to crop = \"square\"");
  }
  output = settings.text("output").value_or(output);
  units = settings.choice<PointUnits>("units", kUnitNames).value_or(units);
  labels = settings.texts("labels").value_or(labels);
  if (const auto given = settings.choice<vision::Activation>("activation", kActivationNames)) {
    activation = given;
  }
  if (const auto given = settings.integer("mask_class", 0, 1 << 16)) mask_class = given;
  if (std::optional<Settings> table = settings.table("input")) {
    input.read(*table);
    table->refuse_unknown();
  }
  if (input.fit != Fit::stretch && input.fit != Fit::centre) {
    fail("a crop's input.fit is \"stretch\" or \"centre\"");
  }
}

std::string CropRecipe::to_toml() const {
  std::string toml = fmt::format("crop = \"{}\"\n", kShapeNames[static_cast<std::size_t>(shape)]);
  if (shape == CropShape::square) toml += fmt::format("margin = {}\n", margin);
  return toml + fmt::format("output = {}\n\n[input]\n{}", toml_string(output), input.to_toml());
}

}  // namespace foveal
