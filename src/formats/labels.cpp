#include "formats/labels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/text.h"
#include "formats/yaml.h"
#include "foveal/unstable/syntax.h"

namespace foveal {
namespace {

constexpr std::size_t kMostLabels = std::size_t{1} << 20;

/// Where Hugging Face's, Ultralytics' and COCO's files keep their names.
constexpr std::array<std::string_view, 3> kNameKeys{"id2label", "names", "categories"};

std::optional<double> whole_number_in(std::string_view text) {
  if (text.empty() || text[0] < '0' || text[0] > '9') return std::nullopt;
  const std::optional<double> value = to_number<double>(text);
  return value && *value == std::floor(*value) ? value : std::nullopt;
}

std::string name_in(const Json& value, std::string_view id) {
  std::optional<std::string> name = scalar_text(value);
  if (!name) {
    fail("the name of class {} is {}, not text; put it in quotes", printable(id),
         value.is_null()    ? "empty or null"
         : value.is_array() ? "a list"
                            : "a table");
  }
  return std::move(*name);
}

Labels from_list(const Json& list) {
  Labels labels;
  const auto count_with = [&](std::string_view key) {
    return std::ranges::count_if(list, [&](const Json& item) { return item.contains(key); });
  };
  const bool of_records = count_with("name") == std::ssize(list);
  const bool by_id = of_records && count_with("id") > 0;
  for (const Json& item : list) {
    const Json& name = of_records ? item["name"] : item;
    if (by_id) {
      const std::string id = scalar_text(item.value("id", Json())).value_or("");
      labels.set(id, name_in(name, id));
    } else {
      labels.names.push_back(name_in(name, std::to_string(labels.names.size())));
    }
  }
  return labels;
}

Labels from_mapping(const Json& table) {
  bool keys_are_ids = true;
  bool values_are_ids = true;
  // As in PyTorch's class_to_idx for folders that are named by numbers: {"1": 0, "10": 1, "2": 2}.
  bool values_are_indices = true;
  for (const auto& [key, value] : table.items()) {
    keys_are_ids &= is_whole_number(key);
    values_are_ids &= is_whole_number(scalar_text(value).value_or(""));
    values_are_indices &= value.is_number_unsigned() && value.get<std::size_t>() < table.size();
  }
  Labels labels;
  for (const auto& [key, value] : table.items()) {
    if (values_are_indices || (values_are_ids && !keys_are_ids)) {
      labels.set(name_in(value, key), key);
    } else if (is_whole_number(key)) {
      labels.set(key, name_in(value, key));
    } else {
      fail("the key \"{}\" is not a class id, and there is no key {}", printable(key),
           fmt::join(kNameKeys, " or "));
    }
  }
  return labels;
}

Labels from_document(const Json& document) {
  for (const std::string_view key : kNameKeys) {
    if (document.contains(key)) return with_context(key, [&] { return labels_in(document[key]); });
  }
  return document.is_null() ? Labels() : labels_in(document);
}

/// A list may also start with a name such as "[unknown]".
bool is_literal(std::span<const Line> lines) {
  const std::string_view first = lines[0].text;
  if (first.starts_with("('") || first.starts_with("(\"")) return true;
  if (!first.starts_with('[')) return first.starts_with('{');
  const std::size_t end = first.find_first_of("],'\"");
  return lines.size() == 1 || end == std::string_view::npos || first[end] != ']';
}

bool is_yaml(std::span<const Line> lines) {
  const auto holds_names = [](const Line& line) {
    const std::size_t colon = line.text.find(':');
    std::string key(trim(line.text.substr(0, colon)));
    std::erase_if(key, [](char c) { return c == '"' || c == '\''; });
    return colon != std::string_view::npos && std::ranges::count(kNameKeys, key) > 0;
  };
  // As in "car: 2".
  const auto gives_id = [](const Line& line) {
    const std::size_t colon = line.text.rfind(": ");
    return colon != std::string_view::npos && is_whole_number(line.text.substr(colon + 2));
  };
  const std::size_t first_item = lines.size() > 1 && lines[0].text.ends_with(':') ? 1 : 0;
  return lines[0].text == "---" || lines[first_item].text.starts_with("- ") ||
         std::ranges::any_of(lines, holds_names) || std::ranges::all_of(lines, gives_id);
}

Labels find_labels(std::string_view text, std::string_view extension) {
  const bool named_yaml = extension == ".yaml" || extension == ".yml";
  std::vector<Line> lines = lines_of(text);
  std::erase_if(lines, [](const Line& line) { return line.text.starts_with("# "); });
  Labels labels;
  if (lines.empty()) {
    fail("holds no labels");
  } else if (extension == ".json" || (is_literal(lines) && !named_yaml)) {
    labels = from_document(parse_literal(text));
  } else if (named_yaml || is_yaml(lines)) {
    labels = from_document(Json::accept(text) ? parse_json(text) : parse_yaml(text));
  } else {
    labels = parse_label_lines(text);
  }
  if (labels.names.empty()) fail("holds no labels");
  return labels;
}

}  // namespace

bool is_whole_number(std::string_view text) { return whole_number_in(text).has_value(); }

void Labels::set(std::string_view id, std::string name) {
  const double number = whole_number_in(id).value_or(kMostLabels);
  if (number >= kMostLabels) {
    fail("\"{}\" is not a class id from 0 to {}", printable(id), kMostLabels - 1);
  }
  const auto index = static_cast<std::size_t>(number);
  names.resize(std::max(names.size(), index + 1));
  if (!names[index].empty()) fail("id {} is repeated", index);
  names[index] = std::move(name);
  has_ids = true;
}

Labels labels_in(const Json& value) {
  if (!value.is_structured()) fail("expected a list or a table of names");
  return value.is_array() ? from_list(value) : from_mapping(value);
}

Labels parse_labels(std::string_view text) { return find_labels(text, ""); }

Labels read_label_file(const std::filesystem::path& path) {
  const std::string bytes = read_file(path, limits::kMetadataBytes);
  const std::string extension = ascii_lower(path.extension().string());
  return with_context(path.string(), [&] { return find_labels(decode_text(bytes), extension); });
}

}  // namespace foveal
