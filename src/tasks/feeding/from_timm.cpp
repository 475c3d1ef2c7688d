// The evaluation transform that timm makes from a model's config.json.
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "tasks/feeding/config_files.h"
#include "tasks/feeding/json_fields.h"
#include "tasks/feeding/statement.h"

namespace foveal {
namespace {

void read_timm_settings(const Json& settings, Statement& statement) {
  const std::vector<double> shape = numbers_of(settings, "input_size", {3, 224, 224});
  if (shape.size() != 3) fail("input_size is {}; expected [channels, height, width]", shape);
  statement.size = {as_side(shape[2], "input_size"), as_side(shape[1], "input_size")};

  const Preprocessing imagenet = builtin_recipe("imagenet").input;
  const std::vector<double> mean =
      numbers_of(settings, "mean", {imagenet.mean.begin(), imagenet.mean.end()});
  statement.put_levels(
      1.0 / 255, mean,
      numbers_of(settings, "std", {imagenet.deviation.begin(), imagenet.deviation.end()}));

  const std::string filter = text_of(settings, "interpolation");
  statement.put_text("filter", filter == "bilinear" ? "pillow" : "bicubic");
  if (!filter.empty() && filter != "bilinear" && filter != "bicubic") {
    statement.refusals["filter"] = "the interpolation " + printable(filter);
  }

  const std::string mode = text_of(settings, "crop_mode");
  statement.put_text("fit", "crop");
  statement.put_text("crop_mode", mode == "squash" || mode == "border" ? mode : "centre");
  statement.put("crop_fraction", positive_of(settings, "crop_pct", 0.875));
  statement.put_text("crop_offset", "nearest");
  std::vector<double> fill(mean.size());
  for (std::size_t channel = 0; channel < fill.size() && mode == "border"; ++channel) {
    fill[channel] = std::nearbyint(255 * mean[channel]);
  }
  statement.put("fill", fill);
}

}  // namespace

const Json& timm_settings(const Json& config) {
  // Before timm 0.8 they stood at the top.
  const bool is_flat = config.contains("architecture") && config.contains("input_size");
  return is_flat ? config : field_of(config, "pretrained_cfg");
}

std::optional<Statement> from_timm(const Json& config) {
  if (!timm_settings(config).is_object()) return std::nullopt;
  Statement statement{.source = "config.json"};
  try {
    read_timm_settings(timm_settings(config), statement);
  } catch (const InvalidInput& error) {
    statement.fault = error.what();
  }
  return statement;
}

}  // namespace foveal
