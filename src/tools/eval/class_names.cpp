#include "tools/eval/class_names.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "tools/eval/scoring.h"

namespace foveal::eval {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kVocNames{
    {{"motorbike", "motorcycle"},
     {"aeroplane", "airplane"},
     {"sofa", "couch"},
     {"tvmonitor", "tv"}}};

/// "tench" of "n01440764 tench, Tinca tinca".
std::string first_synonym(std::string_view name) {
  name.remove_prefix(synset_in(name).size());
  return name_key(name.substr(0, name.find(',')));
}

/// Ways to compare names, the strictest first. An empty key matches nothing.
using Spelling = std::string (*)(std::string_view);
constexpr std::array<Spelling, 4> kSpellings{
    [](std::string_view name) { return std::string(name); },
    [](std::string_view name) { return std::string(synset_in(name)); }, name_key, first_synonym};

}  // namespace

std::string name_key(std::string_view name) {
  std::string key = ascii_lower(trim(name));
  std::erase_if(key, [](char letter) { return letter == ' ' || letter == '_' || letter == '-'; });
  for (const auto& [voc, coco] : kVocNames) {
    if (key == voc) return std::string(coco);
  }
  return key;
}

std::string_view synset_in(std::string_view name) {
  constexpr std::size_t kLength = 9;
  const std::size_t end = std::min(name.find_first_not_of(kDigits, 1), name.size());
  return name.starts_with('n') && end == kLength ? name.substr(0, end) : "";
}

bool is_real_name(std::string_view name) {
  const std::string key = name_key(name);
  const std::string word = key.substr(0, key.find_last_not_of(kDigits) + 1);
  const bool is_numbered = word.empty() || (word != key && (word == "class" || word == "label"));
  return !is_numbered && synset_in(name) != name && key != "background" && key != "n/a";
}

CategoryTable match_names(const std::vector<std::string>& labels, const Dataset& dataset) {
  const std::vector<Category>& categories = dataset.categories;
  const bool is_same_list = std::ranges::equal(labels, categories, {}, {}, &Category::name);
  CategoryTable table;
  for (std::int64_t i = 0; i < std::ssize(labels); ++i) table[i] = is_same_list ? i : kNoCategory;
  if (is_same_list) return table;

  // Roboflow adds an unused category for the whole dataset, which may have a real one's name.
  std::vector<std::int64_t> open(categories.size());
  std::iota(open.begin(), open.end(), 0);
  std::ranges::stable_partition(open, [&](std::int64_t i) { return categories[i].is_used; });

  for (const Spelling spell : kSpellings) {
    std::multimap<std::string, std::int64_t> free_labels;
    for (const auto& [label, category] : table) {
      if (category == kNoCategory) free_labels.emplace(spell(labels[label]), label);
    }
    free_labels.erase("");
    const auto take_labels = [&](std::int64_t index) {
      const Category& category = categories[index];
      const auto [first, end] = free_labels.equal_range(spell(category.name));
      for (auto at = first; at != end; ++at) {
        std::int64_t& taken = table[at->second];
        const bool is_clear = taken == kNoCategory && labels[at->second] == labels[first->second];
        if (is_clear) taken = index;
        if (is_clear || !category.is_used) continue;
        fail("{}: the name \"{}\" fits more than one class; make the names distinct", dataset.name,
             printable(category.name));
      }
      return first != end;
    };
    std::vector<std::int64_t> still_open;
    for (const std::int64_t index : open) {
      if (!take_labels(index)) still_open.push_back(index);
    }
    open = std::move(still_open);
  }
  return table;
}

std::string some_names(const std::vector<std::string>& names) {
  constexpr std::size_t kShown = 5;
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), kShown); ++i) {
    text += fmt::format("{}\"{}\"", i > 0 ? ", " : "", printable(names[i]));
  }
  return names.size() > kShown ? fmt::format("{} and {} more", text, names.size() - kShown) : text;
}

}  // namespace foveal::eval
