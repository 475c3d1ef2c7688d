#include "tasks/feeding/feeding.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "tasks/feeding/config_files.h"
#include "tasks/feeding/graph_scaling.h"
#include "tasks/feeding/statement.h"
#include "tasks/image_input.h"

namespace foveal {
namespace {

using vision::Size;

bool is_fixed(const ImageInput& input) { return input.size.width > 0 && input.size.height > 0; }

/// A crop recipe is nothing but a preprocessing, so whoever names one has chosen that.
bool names_its_preprocessing(const Recipe& recipe) {
  const bool is_built_in = !recipe.given_as.empty() && !is_recipe_file(recipe.given_as);
  return recipe.task == "embed" && (is_built_in || recipe.origins.is_stated("base"));
}

/// Why a file's size shows that it is another model's, or "". A model that is known to be the
/// file's may have been exported larger or smaller.
std::string size_conflict(Size stated, const ImageInput& input, const ConfigFiles& files) {
  if (!is_fixed(input) || stated.width == 0) return "";
  const Size own = input.size;
  const bool same_shape =
      std::int64_t{stated.width} * own.height == std::int64_t{stated.height} * own.width;
  if (same_shape && (stated.width == own.width || files.are_confirmed)) return "";
  if (files.are_confirmed && files.has_transformers_names) return "";
  return fmt::format("it gives a size of {}x{}, but the model takes {}x{}", stated.height,
                     stated.width, own.height, own.width);
}

std::optional<Statement> from_files(const Model& model, const ImageInput& input,
                                    const std::string& task) {
  const ConfigFiles files(model, task);
  std::optional<Statement> statement = from_timm(files.config);
  if (!statement) statement = from_transformers(files, model.graph());
  if (!statement) return std::nullopt;
  const std::string conflict = size_conflict(statement->size, input, files);
  if (conflict.empty()) return statement;
  if (!statement->is_assumed) warn_of_foreign_file(model, statement->source, conflict);
  return std::nullopt;
}

/// The usual crop recipe is for people. A backbone that gives tokens or a feature map, or that
/// transformers exported, is for whole pictures.
bool is_backbone(const Graph& graph) {
  const auto has_places = [&](ValueId id) {
    const Shape shape = graph[id].shape.value_or(Shape{});
    return shape.size() > 2 &&
           std::count(shape.begin() + 1, shape.end(), 1) + 2 < std::ssize(shape);
  };
  return has_transformers_names(graph) || std::ranges::all_of(graph.outputs, has_places);
}

Statement usual_for_backbone() {
  const Preprocessing usual = builtin_recipe("imagenet").input;
  Statement statement{.is_assumed = true};
  statement.put_text("fit", "crop");
  statement.put_text("filter", "pillow");
  statement.put("crop_fraction", usual.crop_fraction);
  statement.size = usual.size;
  return statement;
}

/// Every box of a batch has the same canvas.
void refuse_what_crops_lack(Statement& statement, const ImageInput& input) {
  const auto fit = statement.values.find("fit");
  if (fit == statement.values.end() || fit->second == "\"stretch\"" || fit->second == "\"crop\"") {
    return;
  }
  if (is_fixed(input)) {
    statement.put_text("fit", "stretch");
  } else {
    statement.refusals["fit"] = "a size that follows each picture, for an embedder";
  }
}

std::optional<Statement> find_statement(const Model& model, const ImageInput& input,
                                        const Recipe& recipe) {
  if (names_its_preprocessing(recipe)) return std::nullopt;
  std::optional<Statement> statement = from_metadata(model.graph(), recipe);
  if (!statement) statement = from_files(model, input, recipe.task);
  if (!statement) statement = from_export_names(model.graph(), input, recipe);
  if (recipe.task == "embed") {
    if (!statement && is_backbone(model.graph())) statement = usual_for_backbone();
    if (statement) refuse_what_crops_lack(*statement, input);
  }
  if (statement && is_fixed(input)) statement->size = {};
  return statement;
}

Size read_imgsz(std::span<const int> imgsz) {
  const auto is_side = [](int side) { return side >= 1 && side <= kLongestInputSide; };
  if (imgsz.size() > 2 || !std::ranges::all_of(imgsz, is_side)) {
    fail("imgsz is {}; expected one size, or a height and a width, each 1 to {}",
         fmt::join(imgsz, "x"), kLongestInputSide);
  }
  return {imgsz.back(), imgsz.front()};
}

void check_against_profile(const Model& model, const ImageInput& input, Size size) {
  const ShapeRange* profile = profile_of(model, input);
  if (profile == nullptr) return;
  const Size least = input.size_in(profile->min);
  const Size most = input.size_in(profile->max);
  if (size.width < least.width || size.height < least.height || size.width > most.width ||
      size.height > most.height) {
    fail("imgsz is {}x{}, but the profile allows {}x{} to {}x{}", size.height, size.width,
         least.height, least.width, most.height, most.width);
  }
}

}  // namespace

void read_preprocessing(const Model& model, Recipe& recipe) {
  const std::optional<ImageInput> input = find_image_input(model.graph());
  if (!input || recipe.is_from_engine_file) return;
  const std::optional<Statement> statement = find_statement(model, *input, recipe);
  if (statement) apply_statement(*statement, recipe);
  // A crop recipe keeps its own size as it is, since a resumed run compares recipes by their text.
  const bool shows_size = recipe.input.size.width > 0 && (statement || recipe.task != "embed");
  if (is_fixed(*input) && shows_size && recipe.origins.learn("input.size", "the graph")) {
    recipe.input.size = input->size;
  }
  follow_graph_scaling(model.graph(), recipe);
}

void ask_for_size(const Model& model, Recipe& recipe, std::span<const int> imgsz) {
  if (imgsz.empty()) return;
  const Size size = read_imgsz(imgsz);
  const ImageInput input = require_image_input(model.graph());
  Preprocessing& preprocessing = recipe.input;
  if (imgsz.size() == 1 && !is_fixed(input)) {
    if (preprocessing.fit == Fit::original) {
      preprocessing.longest = size.width;
      return;
    }
    if (preprocessing.fit == Fit::shortest_side || preprocessing.fit == Fit::shortest_edge) {
      const int longest = preprocessing.longest * size.width / preprocessing.shortest;
      preprocessing.longest = std::min(longest, kLongestInputSide);
      preprocessing.shortest = size.width;
      return;
    }
  }
  Preprocessing asked = preprocessing;
  asked.size = size;
  asked.size_is_asked = true;
  if (follows_picture(asked.fit) && imgsz.size() == 2) asked.fit = asked.fixed_fit;
  const Size canvas = usual_canvas(model, input, asked);
  if (canvas.width != size.width || canvas.height != size.height) {
    log(LogLevel::warning, "{}: imgsz {}x{} {} {}x{}", model.name(), size.height, size.width,
        is_fixed(input) ? "has no effect: the model takes only"
                        : "is not a size that the model takes; using",
        canvas.height, canvas.width);
  }
  if (is_fixed(input)) return;
  check_against_profile(model, input, canvas);
  preprocessing = asked;
  recipe.origins.state("input.size");
}

}  // namespace foveal
