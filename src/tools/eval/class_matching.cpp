// The ways in which classes may be matched, by their names or their number.
#include "tools/eval/class_matching.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>
#include <variant>

#include "core/error.h"
#include "core/text.h"
#include "formats/coco_classes.h"
#include "tools/eval/scoring.h"

namespace foveal::eval {
namespace {

constexpr std::size_t kImageNetClasses = 1000;

std::optional<std::int64_t> class_number_in(std::string_view text) {
  std::uint32_t number = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional(number) : std::nullopt;
}

/// Nothing if one side has no real names, so that the classes must go by their numbers.
std::optional<ClassMatching> by_name(const std::vector<std::string>& labels, const Dataset& dataset,
                                     const std::vector<ClassChoice>& only) {
  if (labels.empty()) return std::nullopt;
  ClassMatching matching{"by name", match_names(labels, dataset), true};
  if (!std::ranges::any_of(labels, is_real_name) ||
      !std::ranges::any_of(dataset.categories, is_real_name, &Category::name)) {
    const std::vector<bool> all(dataset.categories.size(), true);
    if (unmatched_categories(dataset, matching.table, all).empty()) return matching;
    return std::nullopt;
  }

  const std::vector<std::string> unmatched = unmatched_categories(
      dataset, matching.table, wanted_categories(dataset, matching.table, only));
  std::vector<std::string> spare;
  for (const auto& [label, category] : matching.table) {
    if (category == kNoCategory && is_real_name(labels[label])) spare.push_back(labels[label]);
  }
  // With names left on both sides, two of them may mean the same.
  if (unmatched.empty() || spare.empty()) return matching;
  fail(
      "{} has {}, which the model lacks, and the model has {}, which the dataset lacks. Give the "
      "model the dataset's names (--labels), or score only the classes that they share (--classes)",
      dataset.name, some_names(unmatched), some_names(spare));
}

/// The class `first` is the first category.
CategoryTable in_order(const Dataset& dataset, std::int64_t first) {
  CategoryTable table{{0, kNoCategory}};
  for (std::int64_t i = std::max<std::int64_t>(-first, 0); i < std::ssize(dataset.categories);
       ++i) {
    table[first + i] = i;
  }
  return table;
}

/// Empty for folders that are not all named by distinct numbers.
CategoryTable by_id(const Dataset& dataset) {
  const bool is_folders = dataset.format == Dataset::Format::class_folders;
  CategoryTable table;
  for (std::int64_t i = 0; i < std::ssize(dataset.categories); ++i) {
    const Category& category = dataset.categories[i];
    const std::optional<std::int64_t> id =
        is_folders ? class_number_in(category.name) : category.id;
    if (!id || !table.emplace(*id, i).second) return {};
  }
  return table;
}

/// Adds COCO's two ways to count, if the dataset has no class that COCO lacks.
void add_coco_matchings(const Dataset& dataset, std::vector<ClassMatching>& matchings) {
  const CategoryTable classes = match_names({kCocoNames.begin(), kCocoNames.end()}, dataset);
  const std::vector<bool> all(dataset.categories.size(), true);
  if (!unmatched_categories(dataset, classes, all).empty()) return;
  CategoryTable ids;
  for (int id = 0; id < coco_category(kCocoNames.size()); ++id) ids[id] = kNoCategory;
  for (const auto& [index, category] : classes) ids[coco_category(index)] = category;
  matchings.push_back({"as COCO's 80 classes, from 0", classes});
  matchings.push_back({"as COCO's ids, from 1 to 90", ids});
}

std::vector<ClassMatching> by_number(const ModelClasses& model, const Dataset& dataset) {
  const std::vector<Category>& categories = dataset.categories;
  const bool is_folders = dataset.format == Dataset::Format::class_folders;
  const bool is_coco = dataset.format == Dataset::Format::coco;
  const bool is_imagenet = categories.size() == kImageNetClasses &&
                           std::ranges::none_of(categories, [](const Category& category) {
                             return synset_in(category.name).empty();
                           });
  std::vector<ClassMatching> matchings;
  if (CategoryTable ids = by_id(dataset); !ids.empty()) {
    // Folders may be of only some of the classes.
    if (is_folders && model.count > 0) ids.emplace(model.count - 1, kNoCategory);
    const bool is_stated = is_folders || (is_coco && model.is_of_results);
    matchings.push_back({"by the dataset's ids", std::move(ids), is_stated});
  }
  if (!is_folders && !std::ranges::any_of(model.labels, is_real_name)) {
    add_coco_matchings(dataset, matchings);
  }
  matchings.push_back({"in the dataset's order, from 0", in_order(dataset, 0), is_imagenet});
  matchings.push_back({"in the dataset's order, from 1", in_order(dataset, 1)});
  if (is_coco && categories.size() > 1 && !categories[0].is_used) {
    matchings.push_back({"in the dataset's order, without its first", in_order(dataset, -1)});
  }
  std::erase_if(matchings, [&](const ClassMatching& matching) {
    return model.count > 0 && matching.table.rbegin()->first + 1 != model.count;
  });
  return matchings;
}

}  // namespace

std::vector<ClassMatching> possible_matchings(const ModelClasses& model, const Dataset& dataset,
                                              const std::vector<ClassChoice>& only) {
  // A misspelt name is refused before the model runs.
  for (const ClassChoice& choice : only) {
    if (std::holds_alternative<std::string>(choice)) wanted_categories(dataset, {}, {choice});
  }
  if (std::optional<ClassMatching> named = by_name(model.labels, dataset, only)) return {*named};
  std::vector<ClassMatching> matchings = by_number(model, dataset);
  if (!matchings.empty()) return matchings;
  std::vector<std::string> names;
  names.reserve(dataset.categories.size());
  for (const Category& category : dataset.categories) names.push_back(category.name);
  fail(
      "the model has {} classes and {} has {}, and nothing says which is which. Give the model's "
      "classes the dataset's names (--labels), which are {}",
      model.count, dataset.name, names.size(), some_names(names));
}

std::vector<bool> wanted_categories(const Dataset& dataset, const CategoryTable& table,
                                    const std::vector<ClassChoice>& only) {
  std::vector<bool> wanted(dataset.categories.size(), only.empty());
  for (const ClassChoice& choice : only) {
    std::int64_t category = kNoCategory;
    if (const int* id = std::get_if<int>(&choice)) {
      if (table.contains(*id)) category = table.at(*id);
      if (category == kNoCategory) fail("class {} is none of those in {}", *id, dataset.name);
    } else {
      const auto& name = std::get<std::string>(choice);
      category = match_names({name}, dataset).at(0);
      if (category == kNoCategory) fail("{} has no class \"{}\"", dataset.name, printable(name));
    }
    wanted[category] = true;
  }
  return wanted;
}

std::vector<std::string> unmatched_categories(const Dataset& dataset, const CategoryTable& table,
                                              std::vector<bool> wanted) {
  for (const auto& [label, category] : table) {
    if (category != kNoCategory) wanted[category] = false;
  }
  std::vector<std::string> names;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] && dataset.categories[i].is_used) names.push_back(dataset.categories[i].name);
  }
  return names;
}

}  // namespace foveal::eval
