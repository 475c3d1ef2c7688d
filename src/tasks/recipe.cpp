#include "tasks/recipe.h"

#include <algorithm>
#include <tuple>

#include "core/error.h"
#include "core/log.h"
#include "tasks/head.h"

namespace foveal {

void Recipe::read(Settings& settings) {
  set_if(name, settings.text("name"));
  head_types().at(task).read_keys(settings, *this);
  settings.refuse_unknown();
}

std::string Recipe::to_toml() const { return head_types().at(task).write_keys(*this); }

Settings Recipe::read_shared_keys(Settings& settings, std::string& output_name) {
  set_if(labels, settings.texts("labels"));
  if (std::optional<Settings> table = settings.table("input")) {
    input.read(*table);
    table->refuse_unknown();
    for (const std::string_view key : kInputKeys) {
      if (table->has(key)) origins.state(table->path_of(key));
    }
  }
  // `output = "x"` is short for `output.name = "x"`.
  const bool is_short = settings.has_text("output");
  Settings table = is_short ? Settings() : settings.table("output").value_or(Settings());
  set_if(output_name, is_short ? settings.text("output") : table.text("name"));
  return table;
}

void Recipe::write_shared_keys(TomlWriter& toml) const {
  std::vector<std::string> quoted(labels.size());
  std::ranges::transform(labels, quoted.begin(), toml_string);
  toml.text += fmt::format("labels = [{}]\n\n[input]\n{}\n[output]\n", fmt::join(quoted, ", "),
                           input.to_toml());
}

void Recipe::warn_of_stage_keys(std::string_view reader) const {
  for (const auto& [key, is_set, stage] :
       {std::tuple("units", crop.units.has_value(), "landmarks"),
        std::tuple("labels", !labels.empty(), "attributes"),
        std::tuple("activation", activation.has_value(), "mask"),
        std::tuple("mask_class", crop.mask_class.has_value(), "mask")}) {
    if (!is_set || stage == reader) continue;
    log(LogLevel::warning, "{} has no effect: it is for the {} stage, not {}", key, stage, reader);
  }
}

}  // namespace foveal
