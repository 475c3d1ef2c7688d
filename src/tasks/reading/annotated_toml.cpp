// The recipe that `foveal inspect` prints.
#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "core/error.h"
#include "core/text.h"
#include "tasks/reading/to_recipe.h"

namespace foveal::reading {
namespace {

constexpr std::size_t kMarkColumn = 44;

/// These are worth a line even at their defaults, since a model may well differ there.
constexpr std::array<std::string_view, 10> kMainKeys{
    "input.fit", "input.colours", "input.filter", "input.scale", "input.mean",
    "input.std", "output.coding", "output.units", "output.nms",  "output.activation"};

struct TomlLine {
  /// Such as "input.mean". Empty for a table's title, or a blank line.
  std::string path;
  std::string text;
};

std::vector<TomlLine> lines_in(const Recipe& recipe) {
  const std::string toml = recipe.to_toml();
  std::vector<TomlLine> lines;
  std::string table;
  for (const Line& line : lines_of(toml)) {
    const std::string text(line.text);
    if (text.empty()) continue;
    if (text.starts_with('[')) {
      table = text.substr(1, text.size() - 2) + '.';
      lines.push_back({.text = '\n' + text});
    } else {
      lines.push_back({table + text.substr(0, text.find(' ')), text});
    }
  }
  return lines;
}

std::string marked(const Recipe& recipe, const std::string& path, const std::string& text) {
  const std::string source = recipe.origins.source_of(path);
  const std::string mark = recipe.origins.is_stated(path) ? "stated"
                           : source.empty()               ? "assumed"
                                                          : "known from " + source;
  return fmt::format("{:<{}}  # {}\n", text, kMarkColumn, mark);
}

}  // namespace

std::string annotated_toml(const Recipe& recipe) {
  const bool has_base = !recipe.family.empty();
  const std::vector<TomlLine> inherited =
      has_base ? lines_in(builtin_recipe(recipe.family)) : std::vector<TomlLine>();
  const std::vector<TomlLine> defaults = lines_in({.task = recipe.task});
  const auto is_in = [](const std::vector<TomlLine>& lines, const TomlLine& line) {
    return std::ranges::any_of(lines, [&](const TomlLine& other) {
      return other.path == line.path && other.text == line.text;
    });
  };

  std::string toml = marked(recipe, "task", "task = " + toml_string(recipe.task));
  if (has_base) toml += fmt::format("base = {}\n", toml_string(recipe.family));
  for (const TomlLine& line : lines_in(recipe)) {
    if (line.path == "task") continue;
    const bool is_inherited = is_in(inherited, line) && recipe.origins.source_of(line.path).empty();
    if (line.path.empty() || line.path == "name") {
      toml += line.text + '\n';
    } else if (line.path == "conf" || line.path == "iou" || line.path == "max_det") {
      // A threshold that a file states would also replace one inside the graph.
      toml += is_inherited ? fmt::format("# {}\n", line.text) : line.text + '\n';
    } else if (!is_inherited || !is_in(defaults, line) ||
               std::ranges::count(kMainKeys, line.path) > 0) {
      toml += marked(recipe, line.path, line.text);
    }
  }
  return toml;
}

}  // namespace foveal::reading
