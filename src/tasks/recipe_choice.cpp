#include "tasks/recipe_choice.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "tasks/feeding/feeding.h"
#include "tasks/head.h"
#include "tasks/reading/to_recipe.h"

namespace foveal {
namespace {

using reading::Reading;
using reading::Request;

Request request_for(std::string_view task, std::span<const int> imgsz) {
  const auto is_side = [](int side) { return side >= 1 && side <= kLongestInputSide; };
  const bool has_size = !imgsz.empty() && std::ranges::all_of(imgsz, is_side);
  return {.task = std::string(task),
          .size = has_size ? vision::Size{imgsz.back(), imgsz.front()} : vision::Size{}};
}

/// For a model that comes with a recipe, which may be all that makes it run.
Reading try_to_read(const Model& model, const Request& request) {
  try {
    return reading::read_model(model, request);
  } catch (const Error& error) {
    return {.refusal = error.what()};
  }
}

/// Fills in what a whole recipe leaves out, and refuses what the graph disproves.
void complete(const Model& model, Recipe& recipe, Request request) {
  if (recipe.task == "embed" || recipe.head.layout == HeadLayout::per_level) return;
  request.task = recipe.task;
  request.output = recipe.task == "detect" ? recipe.head.boxes : recipe.output;
  if (request.size.width == 0) request.size = recipe.input.size;
  request.may_probe = false;
  const Reading found = try_to_read(model, request);
  with_context(model.name(),
               [&] { reading::complete_recipe(recipe, found, reading::OnConflict::refuse); });
}

/// What a recipe file says that bears on how the model is read.
void add_hints(Settings settings, Request& request) {
  const bool is_short = settings.has_text("output");
  Settings output = is_short ? Settings() : settings.table("output").value_or(Settings());
  request.output = (is_short ? settings.text("output") : output.text("name")).value_or("");
  set_if(request.output, output.text("boxes"));
  Preprocessing input;
  if (std::optional<Settings> table = settings.table("input")) input.read(*table);
  if (request.size.width == 0) request.size = input.size;
}

/// A file with both tables that lays out a detector's outputs by itself needs no base.
bool stands_alone(const std::vector<std::string>& keys, const Reading& found) {
  const auto has = [&](std::string_view key) { return std::ranges::count(keys, key) > 0; };
  if (!has("input") || !has("output")) return false;
  if (found.recipe.empty() || has("output.columns") || has("output.layout")) return true;
  const Recipe read = reading::to_recipe(found, {});
  return read.task == "detect" && read.head.columns.empty() &&
         read.head.layout != HeadLayout::per_level;
}

/// Whoever meant such a file to change the model's own recipe would not expect this.
void warn_of_plain_pixels(const Recipe& recipe, const Recipe& family) {
  const auto is_stated = [&](const char* key) { return recipe.origins.is_stated(key); };
  if (family.input.scale == 1 || is_stated("input.scale") || is_stated("input.std")) return;
  log(LogLevel::warning,
      "{}: with both tables and no base, input.scale is 1, though this family takes 1/255; state "
      "it, or add base = {}",
      recipe.given_as, toml_string(family.name));
}

/// A file with no base changes the recipe that is read from the model.
Recipe over_reading(const Model& model, const Settings& settings, const std::string& path,
                    Request request) {
  with_context(path, [&] {
    request.task = task_of_recipe(settings, request.task);
    add_hints(settings, request);
  });
  const std::vector<std::string> keys = settings.paths();
  const bool has_usual =
      !request.task.empty() && !head_types().at(request.task).usual_recipe.empty();
  request.may_probe = !has_usual && !stands_alone(keys, {.recipe = "yolov8"});
  const Reading found = request.task == "embed" ? Reading() : try_to_read(model, request);
  const bool is_read = !found.recipe.empty() &&
                       (request.task.empty() || builtin_recipe(found.recipe).task == request.task);
  if (has_usual ? !is_read : stands_alone(keys, found)) {
    Recipe recipe = recipe_in_file(settings, path, request.task);
    reading::complete_recipe(recipe, found, reading::OnConflict::correct);
    if (!has_usual && is_read) warn_of_plain_pixels(recipe, builtin_recipe(found.recipe));
    return recipe;
  }
  const Recipe base = with_context(model.name(), [&] {
    reading::require_settled(found, keys);
    return reading::to_recipe(found, keys);
  });
  return recipe_in_file(settings, path, request.task, {}, &base);
}

}  // namespace

Recipe own_recipe(const Model& model, std::string_view task, std::span<const int> imgsz) {
  if (const std::string saved = model.recipe(); !saved.empty()) {
    Recipe recipe = with_context("its recipe", [&] { return parse_recipe(saved, task); });
    recipe.is_from_engine_file = true;
    return recipe;
  }
  Recipe recipe;
  const auto& metadata = model.graph().metadata;
  if (const auto own = metadata.find("foveal.recipe"); own != metadata.end()) {
    recipe =
        with_context("metadata \"foveal.recipe\"", [&] { return parse_recipe(own->second, task); });
  } else if (task == "embed") {
    // Any vector will do as an embedding, so there is nothing to read.
    recipe = builtin_recipe(head_types().at(task).usual_recipe);
  } else {
    const Reading found = reading::read_model(model, request_for(task, imgsz));
    reading::require_settled(found, {});
    recipe = reading::to_recipe(found, {});
    if (!task.empty() && recipe.task != task)
      fail("its task is {}; expected {}", recipe.task, task);
    for (const std::string& output : found.unread)
      log(LogLevel::warning, "{}: the output \"{}\" is not read", model.name(), output);
  }
  read_preprocessing(model, recipe);
  return recipe;
}

Recipe choose_recipe(const Model& model, const std::string& asked, std::string_view task,
                     std::span<const int> imgsz) {
  if (asked.empty()) {
    return with_context(model.name(), [&] { return own_recipe(model, task, imgsz); });
  }
  const bool is_file = is_recipe_file(asked);
  const Settings settings = is_file ? Settings::read(asked) : Settings();
  Recipe recipe;
  if (is_file && !settings.has("base")) {
    recipe = over_reading(model, settings, asked, request_for(task, imgsz));
  } else {
    recipe = is_file ? recipe_in_file(settings, asked, task) : load_recipe(asked, task);
    complete(model, recipe, request_for(task, imgsz));
  }
  with_context(model.name(), [&] { read_preprocessing(model, recipe); });
  return recipe;
}

std::optional<Recipe> recognize_recipe(const Model& model) {
  try {
    Recipe recipe = own_recipe(model);
    if (!recipe.is_from_engine_file) bind_head(model, recipe);
    return recipe;
  } catch (const Error& error) {
    log(LogLevel::debug, "{} has no recipe of its own: {}", model.name(), error.what());
    return std::nullopt;
  }
}

}  // namespace foveal
