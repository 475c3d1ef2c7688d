#include "tasks/label_choice.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "tasks/feeding/config_files.h"
#include "tasks/metadata.h"

namespace foveal {
namespace {

constexpr std::size_t kCocoClasses = 80;

/// How many labels name every class that can be reported, or 0 if nothing says.
std::size_t labels_needed(const Graph& graph, int classes, const Recipe& recipe) {
  if (classes == 0) return metadata_labels(graph.metadata).names.size();
  return std::max(classes + recipe.rule.class_offset - (recipe.head.background_last ? 1 : 0), 0);
}

bool names_background(std::string_view name) {
  std::string label = ascii_lower(name);
  std::erase(label, '_');
  return label == "background" || label == "bg" || label == "n/a" || label == "unlabeled";
}

/// Only the number of classes tells a column's title from a class.
void drop_title(std::vector<std::string>& names, std::size_t needed) {
  if (needed == 0) {
    fail(
        R"(the labels start with "{}", which may be a title or class 0{}; remove it, or put it in quotes)",
        printable(names.front()), names.front() == "0" ? " (pandas writes it as a header)" : "");
  }
  if (names.size() == needed + 1) names.erase(names.begin());
}

/// A list with no ids may name the background or not.
void fit_list(std::vector<std::string>& names, const Recipe& recipe, std::size_t needed) {
  const bool named_first = names_background(names.front());
  if (recipe.rule.class_offset == -1 && named_first) names.erase(names.begin());
  if (recipe.rule.background != 0 || recipe.rule.class_offset != 0) return;
  if (!named_first && names.size() != needed) names.insert(names.begin(), "background");
  if (needed == 0 && names.size() == kCocoClasses + 1) {
    fail(
        "80 names with no ids do not say what a class is: a model under recipe {} may count 1 to "
        "80, or use COCO's own ids, which have gaps and end at 90. Give the labels as a table with "
        "ids, such as COCO's categories",
        recipe.name);
  }
}

/// A table's ids are the model's own, unless they count from 1 to a class that the model lacks.
void fit_table(std::vector<std::string>& names, const Recipe& recipe, std::size_t needed) {
  const bool from_one = names.front().empty();
  const bool one_too_far = from_one && names.size() == needed + 1 &&
                           std::ranges::count(names, "") == 1 && recipe.rule.background != 0;
  if (one_too_far ||
      (recipe.rule.class_offset == -1 && (from_one || names_background(names.front())))) {
    names.erase(names.begin());
  } else if (from_one && recipe.rule.background == 0) {
    names.front() = "background";
  }
}

}  // namespace

std::vector<std::string> choose_labels(const Model& model, int classes, const Recipe& recipe,
                                       Labels given) {
  if (recipe.is_from_engine_file && given.names.empty() && !model.labels().empty()) {
    return model.labels();
  }
  Labels labels = std::move(given);
  if (labels.names.empty()) labels = {recipe.labels};
  if (labels.names.empty()) labels = {model.labels()};
  const bool from_metadata = labels.names.empty();
  if (from_metadata) labels = metadata_labels(model.graph().metadata);
  const std::size_t needed = labels_needed(model.graph(), classes, recipe);
  if (labels.names.empty()) {
    labels = stated_labels(model, needed);
    if (labels.names.empty()) return {};
  }

  std::vector<std::string>& names = labels.names;
  if (labels.may_have_title) drop_title(names, needed);
  const std::size_t size = names.size();
  const std::size_t named = size - std::ranges::count(names, "");
  const bool by_id = labels.has_ids || named < size;
  by_id ? fit_table(names, recipe, needed) : fit_list(names, recipe, needed);
  if (recipe.head.background_last && names.size() == needed + 1) names.pop_back();
  if (needed > 0 && names.size() != needed && (classes > 0 || !from_metadata)) {
    fail("{} has {} names{}, but the model has {} classes under recipe {}",
         from_metadata ? "the metadata" : "the label list", named,
         named < size ? fmt::format(" with ids up to {}", size - 1) : "", needed, recipe.name);
  }
  for (std::size_t id = 0; id < names.size(); ++id) {
    if (names[id].empty()) names[id] = std::to_string(id);
  }
  return std::move(names);
}

}  // namespace foveal
