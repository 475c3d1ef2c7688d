#include "pipeline/task_settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "core/file.h"
#include "core/hash.h"
#include "core/limits.h"
#include "engine/model.h"
#include "foveal/unstable/option_table.h"
#include "graph/digest.h"
#include "tasks/predictor_state.h"

namespace foveal::pipeline {
namespace {

results::Setting setting_of(const OptionInfo& option, const Options& given,
                            const Options& settled) {
  const std::string name = option.flags.empty() ? std::string(option.name) : option.flags[0].names;
  if (const auto* list = std::get_if<NameList Options::*>(&option.member)) {
    const NameList& names = settled.**list;
    const std::string as_set = fmt::to_string(fmt::join(std::set(names.begin(), names.end()), ","));
    return {name, as_set, as_set};
  }
  return {name, option.text(given), option.text(settled)};
}

/// Without the batch axis.
std::string sizes_of(const Options& options) {
  std::string text;
  for (const auto& [name, range] : options.shapes) {
    text += text.empty() ? name : ',' + name;
    for (const Shape& shape : {range.min, range.opt, range.max}) {
      const auto second = std::next(shape.begin(), shape.empty() ? 0 : 1);
      text += fmt::format(":{}", fmt::join(second, shape.end(), "x"));
    }
  }
  return text;
}

Recipe nameless_recipe(const Predictor& predictor) {
  Recipe recipe = predictor.state().recipe;
  recipe.name.clear();
  recipe.labels = predictor.schema().labels;
  return recipe;
}

/// How foveal 0.4 may have written a detector's recipe. It had no order and no extras, and could
/// leave the layout and the number of classes to the outputs' shapes.
std::vector<std::string> former_rules(Recipe recipe) {
  constexpr std::string_view kUsualOrder = "order = \"xy\"\n";
  recipe.extras = {};
  std::vector<std::string> forms;
  const HeadSpec settled = recipe.head;
  for (const HeadLayout layout : {settled.layout, HeadLayout::automatic}) {
    for (const int count : {settled.class_count, 0}) {
      recipe.head.layout = layout;
      recipe.head.class_count = count;
      std::string toml = recipe.to_toml();
      const std::size_t order = toml.find(kUsualOrder);
      if (order != std::string::npos) forms.push_back(toml.erase(order, kUsualOrder.size()));
    }
  }
  return forms;
}

}  // namespace

results::RunSettings model_settings(const Engine& engine, const Options& given) {
  const std::shared_ptr<Model> model = model_of(engine);
  const Options& settled = model->options();
  const std::string device = engine.device().is_cuda() ? "cuda" : "cpu";
  results::RunSettings settings{{"model", model->name(), digest_of(model->graph())},
                                {"--device", device, device}};
  for (const OptionInfo& option : option_table()) {
    if (option.has(OptionInfo::kChangesResults)) {
      settings.push_back(setting_of(option, given, settled));
    }
  }
  settings.push_back({"input sizes", sizes_of(settled), sizes_of(settled)});
  return settings;
}

std::string rules_of(const Predictor& predictor) { return nameless_recipe(predictor).to_toml(); }

void add_recipe_settings(results::RunSettings& settings, const Predictor& predictor) {
  const PredictorOptions& given = predictor.state().given;
  if (!given.imgsz.empty()) {
    const std::string size = fmt::to_string(fmt::join(given.imgsz, "x"));
    settings.push_back({"--imgsz", size, size});
  }
  settings.push_back({"--recipe", given.recipe, rules_of(predictor), true,
                      former_rules(nameless_recipe(predictor))});
}

std::string fingerprint(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return path;
  return content_hash(read_file(path, limits::kTensorBytes));
}

}  // namespace foveal::pipeline
