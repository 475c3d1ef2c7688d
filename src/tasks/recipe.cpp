#include "tasks/recipe.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>

#include "core/error.h"

namespace foveal {
namespace {

using vision::Decoding;

constexpr int kMostClasses = 1 << 20;
constexpr int kMostCandidates = 1 << 24;

// In the order of their enumerations.
constexpr std::array<std::string_view, 6> kColumns{"box",   "objectness", "scores",
                                                   "score", "class",      "skip"};
constexpr std::array<std::string_view, 3> kLayouts{"auto", "rows_first", "columns_first"};
constexpr std::array<std::string_view, 5> kCodings{"corners", "centre", "grid_exp",
                                                   "grid_distances", "grid_tanh"};
constexpr std::array<std::string_view, 3> kUnits{"pixels", "canvas", "image"};
constexpr std::array<std::string_view, 3> kActivations{"none", "sigmoid", "softmax"};
constexpr std::array<std::string_view, 4> kSuppressions{"none", "exact", "plus_one", "truncated"};

std::vector<Column> to_columns(const std::vector<std::string>& names) {
  std::vector<Column> columns;
  for (const std::string& name : names) {
    const auto* found = std::ranges::find(kColumns, name);
    if (found == kColumns.end()) {
      fail("output.columns holds {}; expected {}", toml_string(name), fmt::join(kColumns, ", "));
    }
    columns.push_back(static_cast<Column>(found - kColumns.begin()));
  }
  const auto count = [&](Column column) { return std::ranges::count(columns, column); };
  const bool valid = count(Column::box) == 1 && count(Column::objectness) <= 1 &&
                     count(Column::scores) + count(Column::score) == 1 &&
                     count(Column::class_id) <= count(Column::score) &&
                     (count(Column::scores) == 0 || columns.back() == Column::scores);
  if (!columns.empty() && !valid) {
    fail(
        "output.columns is {}; expected one box, and either scores at the end or one score with "
        "at most one class",
        names);
  }
  return columns;
}

void read_strides(Settings& settings, vision::Grid& grid) {
  const std::optional<std::vector<double>> strides = settings.numbers("strides");
  if (!strides) return;
  const auto breaks_doubling = [](double first, double second) { return second != 2 * first; };
  if (strides->empty() || strides->front() < 1 || strides->back() > 4096 ||
      strides->front() != static_cast<int>(strides->front()) ||
      std::ranges::adjacent_find(*strides, breaks_doubling) != strides->end()) {
    fail("output.strides is {}; expected whole numbers that double, such as [8, 16, 32]", *strides);
  }
  grid.first_stride = static_cast<int>(strides->front());
  grid.levels = static_cast<int>(strides->size());
}

void read_output(Settings& settings, HeadSpec& head, Decoding& rule) {
  if (const auto names = settings.texts("columns")) head.columns = to_columns(*names);
  set_if(head.layout, settings.choice<HeadLayout>("layout", kLayouts));
  set_if(head.boxes, settings.text("boxes"));
  set_if(head.scores, settings.text("scores"));
  set_if(head.classes, settings.text("classes"));
  set_if(head.class_count, settings.integer("class_count", 0, kMostClasses));
  set_if(rule.coding, settings.choice<vision::BoxCoding>("coding", kCodings));
  set_if(rule.units, settings.choice<vision::BoxUnits>("units", kUnits));
  read_strides(settings, rule.grid);
  set_if(rule.grid.anchors, settings.integer("anchors", 1, 64));
  set_if(rule.activation, settings.choice<vision::Activation>("activation", kActivations));
  set_if(rule.objectness_power, settings.number("objectness_power", 0, 1));
  constexpr std::array<std::string_view, 3> kBackgrounds{"none", "first", "last"};
  if (const std::optional<int> background = settings.choice<int>("background", kBackgrounds)) {
    rule.background = *background == 1 ? 0 : -1;
    head.background_last = *background == 2;
  }
  set_if(rule.class_offset, settings.integer("class_offset", -kMostClasses, kMostClasses));
  set_if(rule.multi_label, settings.flag("multi_label"));
  set_if(rule.score_inclusive, settings.flag("conf_inclusive"));
  set_if(rule.suppression, settings.choice<vision::Suppression>("nms", kSuppressions));
  set_if(rule.overlap_inclusive, settings.flag("iou_inclusive"));
  set_if(rule.class_agnostic, settings.flag("class_agnostic"));
  set_if(rule.max_candidates, settings.integer("max_candidates", 1, kMostCandidates));
  set_if(rule.clip, settings.flag("clip"));
  if (vision::is_on_grid(rule.coding) && rule.units != vision::BoxUnits::pixels) {
    fail("output.units must be \"pixels\" for boxes that are coded on a grid");
  }
}

}  // namespace

void Recipe::read(Settings& settings) {
  if (const std::optional<std::string> base = settings.text("base")) *this = builtin_recipe(*base);
  set_if(name, settings.text("name"));
  set_if(conf, settings.number("conf", 0, 1));
  set_if(iou, settings.number("iou", 0, 1));
  set_if(max_det, settings.integer("max_det", 1, kMostDetections));
  set_if(labels, settings.texts("labels"));
  if (std::optional<Settings> table = settings.table("input")) {
    input.read(*table);
    table->refuse_unknown();
  }
  if (std::optional<Settings> table = settings.table("output")) {
    read_output(*table, head, rule);
    set_if(in_graph.conf, table->number("graph_conf", 0, 1));
    set_if(in_graph.iou, table->number("graph_iou", 0, 1));
    table->refuse_unknown();
  }
}

std::string Recipe::to_toml() const {
  std::string toml;
  const auto put = [&](std::string_view key, const auto& value) {
    toml += fmt::format("{} = {}\n", key, value);
  };
  const auto put_name = [&](std::string_view key, const auto& names, auto value) {
    put(key, toml_string(names.at(static_cast<int>(value))));
  };
  std::vector<std::string> quoted(labels.size());
  std::ranges::transform(labels, quoted.begin(), toml_string);
  std::vector<std::string_view> columns(head.columns.size());
  std::ranges::transform(head.columns, columns.begin(),
                         [](Column column) { return kColumns.at(static_cast<int>(column)); });
  std::vector<int> strides(rule.grid.levels);
  for (int level = 0; level < rule.grid.levels; ++level)
    strides[level] = rule.grid.first_stride << level;

  put("name", toml_string(name));
  put("conf", conf);
  put("iou", iou);
  put("max_det", max_det);
  put("labels", fmt::format("[{}]", fmt::join(quoted, ", ")));
  toml += fmt::format("\n[input]\n{}\n[output]\n", input.to_toml());
  put("columns", columns);
  put_name("layout", kLayouts, head.layout);
  put("boxes", toml_string(head.boxes));
  put("scores", toml_string(head.scores));
  put("classes", toml_string(head.classes));
  put("class_count", head.class_count);
  put_name("coding", kCodings, rule.coding);
  put_name("units", kUnits, rule.units);
  put("strides", strides);
  put("anchors", rule.grid.anchors);
  put_name("activation", kActivations, rule.activation);
  put("objectness_power", rule.objectness_power);
  put("background", toml_string(head.background_last   ? "last"
                                : rule.background == 0 ? "first"
                                                       : "none"));
  put("class_offset", rule.class_offset);
  put("multi_label", rule.multi_label);
  put("conf_inclusive", rule.score_inclusive);
  put_name("nms", kSuppressions, rule.suppression);
  put("iou_inclusive", rule.overlap_inclusive);
  put("class_agnostic", rule.class_agnostic);
  put("max_candidates", rule.max_candidates);
  put("clip", rule.clip);
  if (in_graph.conf) put("graph_conf", *in_graph.conf);
  if (in_graph.iou) put("graph_iou", *in_graph.iou);
  return toml;
}

Recipe parse_recipe(std::string_view toml) {
  Settings settings = Settings::parse(toml);
  Recipe recipe;
  recipe.read(settings);
  settings.refuse_unknown();
  return recipe;
}

Recipe load_recipe(const std::string& name_or_path) {
  const std::vector<std::string_view> names = builtin_recipe_names();
  const bool is_name = name_or_path.find_first_of("./") == std::string::npos;
  std::error_code ignored;
  if (std::ranges::find(names, name_or_path) != names.end() ||
      (is_name && !std::filesystem::exists(name_or_path, ignored))) {
    return builtin_recipe(name_or_path);
  }
  Settings settings = Settings::read(name_or_path);
  return with_context(name_or_path, [&] {
    Recipe recipe;
    recipe.read(settings);
    settings.refuse_unknown();
    if (!settings.has("base") && !(settings.has("input") && settings.has("output"))) {
      fail("a recipe needs a base, such as base = \"yolov8\", or both [input] and [output]");
    }
    if (settings.has("conf")) recipe.stated.conf = recipe.conf;
    if (settings.has("iou")) recipe.stated.iou = recipe.iou;
    if (settings.has("max_det")) recipe.stated.max_det = recipe.max_det;
    if (!settings.has("name")) recipe.name = std::filesystem::path(name_or_path).stem();
    return recipe;
  });
}

}  // namespace foveal
