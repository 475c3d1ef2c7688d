#include "foveal/inspect.h"

#include <algorithm>
#include <sstream>

#include "engine_flags.h"
#include "foveal/unstable/fail.h"
#include "foveal/unstable/option_table.h"
#include "foveal/unstable/text.h"
#include "report.h"

namespace foveal::cli {
namespace {

constexpr std::size_t kLongestValue = 100;

std::string metadata_text(const std::map<std::string, std::string>& metadata) {
  Rows rows;
  for (const auto& [key, value] : metadata) {
    rows.push_back(
        {key, value.size() > kLongestValue
                  ? fmt::format("{}...", std::string_view(value).substr(0, kLongestValue))
                  : value});
  }
  return section("Metadata", rows);
}

std::string tensors_text(std::string_view title, const std::vector<TensorInfo>& tensors) {
  Rows rows;
  for (const TensorInfo& info : tensors) {
    rows.push_back({info.name, std::string(name_of(info.dtype)), shape_text(info.shape)});
  }
  return section(title, rows);
}

std::string build_text(const Inspection& found) {
  Rows profile;
  for (const auto& [name, range] : found.options.shapes) {
    profile.push_back({name, "min " + shape_text(range.min), "opt " + shape_text(range.opt),
                       "max " + shape_text(range.max)});
  }
  Rows rows;
  for (const OptionInfo& option : option_table()) {
    const bool is_listed = option.has(OptionInfo::kStored) && !option.is(&Options::shapes);
    if (!is_listed || !option.is_set(found.options)) continue;
    rows.push_back({std::string(option.name), option.text(found.options)});
    std::ranges::replace(rows.back().front(), '_', ' ');
  }
  if (!found.labels.empty()) rows.push_back({"labels", std::to_string(found.labels.size())});
  for (const auto& [fingerprint, entries] : found.tuned_for) {
    rows.push_back({"tuned for", fmt::format("{} ({} entries)", fingerprint, entries)});
  }
  return section("Profile", profile) + section("Build", rows);
}

std::string recipe_text(const Inspection& found) {
  if (found.recipe.empty()) return section("No recipe", {{found.recipe_error}});
  std::string text = "\nRecipe\n";
  std::istringstream lines(found.recipe);
  for (std::string line; std::getline(lines, line);)
    text += line.empty() ? "\n" : "  " + printable(line) + '\n';
  return text;
}

std::string plan_text(const Inspection& found) {
  if (!found.plan) return section("No plan; try --shapes", {{found.plan_error}});
  const PlanReport& plan = *found.plan;
  Rows fallbacks;
  for (const std::string& fallback : plan.cpu_fallbacks) fallbacks.push_back({fallback});
  return fmt::format("\nPlan for {} on {}\n{}", printable(shapes_text(found.plan_shapes)),
                     found.plan_device, steps_table(plan, false)) +
         section("Memory", {{"weights", bytes_text(plan.weight_bytes)},
                            {"activations", bytes_text(plan.activation_bytes)}}) +
         section("Left on the CPU", fallbacks.empty() ? Rows{{"nothing"}} : fallbacks);
}

std::string inspection_text(const Inspection& found) {
  if (found.format == "tensorrt") {
    return fmt::format(
        "{}: a TensorRT plan, version {}\n{}\nfoveal builds from ONNX instead:\n  {}\n",
        printable(found.model), found.version.empty() ? "unknown" : found.version,
        metadata_text(found.metadata), printable(found.rebuild_command));
  }
  const std::string kind =
      found.format == "onnx" ? "an ONNX model" : "an engine file from foveal " + found.version;
  return printable(found.model + ": " + kind) + "\n" + tensors_text("Inputs", found.inputs) +
         tensors_text("Outputs", found.outputs) + build_text(found) +
         metadata_text(found.metadata) + recipe_text(found) + plan_text(found);
}

class Inspect : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", engine_.model, "An ONNX file, an engine file or a TensorRT plan");
    flags.toggle("--json", as_json_, "Print JSON");
    flags.toggle("--toml", as_toml_, "Print only the recipe, to save and correct");
    flags.option("--recipe", "NAME|FILE", recipe_, "Show this recipe, completed from the model");
    engine_.declare_shapes(flags);
    flags.engine_options(engine_.options);
  }

  int run() override {
    if (as_json_ && as_toml_) fail("both --json and --toml are given; expected one");
    const Inspection found =
        inspect(engine_.model, {engine_.sizes, recipe_, !as_toml_}, engine_.options);
    if (as_toml_ && found.recipe.empty()) {
      fail("{}: {}", found.model,
           found.recipe_error.empty() ? "it has no recipe" : found.recipe_error);
    }
    print(as_json_ ? to_json(found) + "\n" : as_toml_ ? found.recipe : inspection_text(found));
    return kAllDone;
  }

 private:
  EngineFlags engine_;
  std::string recipe_;
  bool as_json_ = false;
  bool as_toml_ = false;
};

const RegisterCommand<Inspect> kInspect("inspect",
                                        "Show a model's inputs, outputs, recipe and GPU plan");

}  // namespace
}  // namespace foveal::cli
