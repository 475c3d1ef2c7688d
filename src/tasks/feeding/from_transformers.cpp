// What an image processor of transformers does with its saved settings.
#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/text.h"
#include "tasks/feeding/config_files.h"
#include "tasks/feeding/json_fields.h"
#include "tasks/feeding/processors.h"
#include "tasks/feeding/statement.h"

namespace foveal {
namespace {

using vision::Size;

// Pillow's numbers for its filters.
constexpr int kPillowBilinear = 2;
constexpr int kPillowBicubic = 3;

/// A `size`, in one of its forms. The others are 0.
struct SizeForms {
  Size exact{};
  int shortest = 0;
  int longest = 0;
  Size most{};
};

SizeForms read_forms(const Json& settings, const std::string& key, bool bare_is_square) {
  const Json& value = field_of(settings, key);
  if (value.is_object()) {
    const SizeForms forms = with_context(key, [&] {
      return SizeForms{{side_of(value, "width"), side_of(value, "height")},
                       side_of(value, "shortest_edge"),
                       side_of(value, "longest_edge"),
                       {side_of(value, "max_width"), side_of(value, "max_height")}};
    });
    if ((forms.exact.width == 0) != (forms.exact.height == 0)) {
      fail("{} has a height or a width, but not both", key);
    }
    return forms;
  }
  const std::vector<double> sides = numbers_of(settings, key);
  if (sides.empty()) return {};
  if (sides.size() > 2) fail("{} is {}; expected a height and a width", key, sides);
  const Size size{as_side(sides.back(), key), as_side(sides.front(), key)};
  return sides.size() == 2 || bare_is_square ? SizeForms{.exact = size}
                                             : SizeForms{.shortest = size.width};
}

/// The share that makes `resized` again when `side` is divided by it and truncated.
double share_of(int side, int resized) {
  const double share = static_cast<double>(side) / resized;
  return side / share < resized ? std::nextafter(share, 0.0) : share;
}

/// Turns one processor's settings into a statement.
class ProcessorReader {
 public:
  ProcessorReader(Json settings, Quirk quirk, Statement& statement)
      : settings_(std::move(settings)), quirk_(quirk), statement_(statement) {}

  void read_levels() const {
    const double scale =
        is_on("do_rescale") ? positive_of(settings_, "rescale_factor", 1.0 / 255) : 1;
    const std::vector<double> saved = numbers_of(settings_, "image_std", {1});
    const bool normalizes = is_on("do_normalize") && !is_on("never_normalizes");
    std::vector<double> mean =
        normalizes ? numbers_of(settings_, "image_mean", {0}) : std::vector{0.0};
    std::vector<double> deviation = normalizes ? saved : std::vector(saved.size(), 1.0);
    if (quirk_ == Quirk::efficientnet) {
      for (double& value : mean) value += is_on("do_rescale") && is_on("rescale_offset") ? 1 : 0;
      for (std::size_t i = 0; i < saved.size() && is_on("include_top"); ++i)
        deviation[i] *= saved[i];
    }
    statement_.put_levels(scale, mean, deviation);
    if (is_on("do_flip_channel_order")) statement_.put_text("colours", "bgr");
  }

  void read_filter() const {
    const double filter = numbers_of(settings_, "resample").front();
    if (filter == kPillowBilinear) {
      statement_.put_text("filter", is_on("antialias") ? "pillow" : "opencv");
    } else if (filter == kPillowBicubic && is_on("antialias")) {
      statement_.put_text("filter", "bicubic");
    } else if (is_on("do_resize")) {
      statement_.refusals["filter"] =
          fmt::format("resample {}, which is not Pillow's bilinear (2) or bicubic (3)", filter);
    }
  }

  void read_fit(bool takes_mask) const {
    const bool crops = is_on("do_center_crop") && !is_for_detector() && quirk_ != Quirk::convnext;
    if (!is_on("do_resize")) {
      if (crops) return refuse("a centre crop of a picture that is not resized");
      put_following("original", 0, 0, 1);
      return read_padding({}, takes_mask);
    }
    SizeForms size = read_forms(settings_, "size", is_on("default_to_square"));
    if (is_for_detector() && size.shortest > 0 && !field_of(settings_, "size").is_object()) {
      const int longest = side_of(settings_, "max_size");
      size.longest = longest > 0 ? longest : 1333;
    }
    if (quirk_ == Quirk::convnext) return read_convnext(size);
    enlarge(size);
    if (crops) {
      put_crop(size, read_forms(settings_, "crop_size", true).exact);
    } else {
      put_resize(size);
    }
    read_padding(size, takes_mask);
  }

 private:
  bool is_on(const std::string& key) const { return flag_of(settings_, key); }
  bool is_for_detector() const { return quirk_ == Quirk::detr || quirk_ == Quirk::yolos; }
  void refuse(std::string what) const { statement_.refusals["fit"] = std::move(what); }

  int over_crop_pct(int side) const {
    return as_side(std::floor(side / positive_of(settings_, "crop_pct", 1)), "size / crop_pct");
  }

  void enlarge(SizeForms& size) const {
    if (quirk_ == Quirk::levit) size.shortest = static_cast<int>(256.0 / 224 * size.shortest);
    if (quirk_ != Quirk::poolformer) return;
    const Size exact = size.exact;
    if (exact.width != exact.height) {
      size = {.exact = {over_crop_pct(exact.width), over_crop_pct(exact.height)}};
    } else {
      size = {.shortest = over_crop_pct(size.shortest > 0 ? size.shortest : exact.width)};
    }
  }

  void read_convnext(const SizeForms& size) const {
    if (size.shortest == 0) fail("size has no shortest_edge");
    const Size square{size.shortest, size.shortest};
    if (size.shortest >= 384) return put_resize({.exact = square});
    put_crop({.shortest = over_crop_pct(size.shortest)}, square);
  }

  void put_crop(const SizeForms& size, Size crop) const {
    const Size resized = size.shortest > 0 ? Size{size.shortest, size.shortest} : size.exact;
    if (crop.width == 0) fail("crop_size has no height and width");
    if (resized.width == 0 || size.longest > 0 || is_on("keep_aspect_ratio")) {
      return refuse("a centre crop after a resize of this kind");
    }
    statement_.size = crop;
    statement_.put_text("fit", "crop");
    statement_.put_text("crop_mode", size.shortest > 0 ? "centre" : "squash");
    statement_.put("crop_fraction", std::array{share_of(crop.height, resized.height),
                                               share_of(crop.width, resized.width)});
    statement_.put_text("crop_offset", "down");
    statement_.put("fill", 0);
    statement_.put("multiple", 1);
  }

  void put_following(std::string_view fit, int shortest, int longest, int multiple) const {
    statement_.put_text("fit", fit);
    statement_.put_text("fixed_fit", "stretch");
    if (shortest > 0) statement_.put("shortest", shortest);
    statement_.put("longest", longest);
    statement_.put("multiple", multiple);
  }

  void put_resize(const SizeForms& size) const {
    int multiple = quirk_ == Quirk::dpt ? std::max(side_of(settings_, "ensure_multiple_of"), 1) : 1;
    if (size.shortest > 0) {
      if (quirk_ == Quirk::yolos && size.longest > 0) multiple = 16;
      put_following("shortest_edge", size.shortest, size.longest, multiple);
    } else if (size.most.width > 0 && size.most.width == size.most.height) {
      put_following("shortest_side", size.most.width, size.most.width, 1);
    } else if (size.exact.width == 0) {
      refuse("the size " + printable(json_text(field_of(settings_, "size"))));
    } else if (quirk_ == Quirk::dpt && is_on("keep_aspect_ratio")) {
      put_following("nearest_scale", 0, 0, multiple);
      statement_.put("size", std::array{size.exact.height, size.exact.width});
    } else {
      const auto rounded = [&](int side) {
        return static_cast<int>(std::nearbyint(static_cast<double>(side) / multiple)) * multiple;
      };
      statement_.size = {rounded(size.exact.width), rounded(size.exact.height)};
      statement_.put_text("fit", "stretch");
      statement_.put("multiple", multiple);
    }
  }

  /// Without a `pad_size` a batch is padded to its largest picture, so one picture is not padded.
  void read_padding(const SizeForms& size, bool takes_mask) const {
    if (!is_on("do_pad")) return;
    const Size own = statement_.size;
    if (quirk_ == Quirk::dpt) {
      const int divisor = std::max(side_of(settings_, "size_divisor"), 1);
      const bool divides = own.width > 0 && own.width % divisor == 0 && own.height % divisor == 0;
      if (divisor > 1 && !divides) refuse("padding on all sides to size_divisor");
      return;
    }
    const Size padded = read_forms(settings_, "pad_size", true).exact;
    const auto is_padded = [&](Size other) {
      return other.width == padded.width && other.height == padded.height;
    };
    if (padded.width == 0 || is_padded(own)) return;
    if (!is_padded(size.most)) return refuse("a pad_size other than max_height and max_width");
    if (takes_mask) return refuse("padding, for a model that takes a pixel mask");
    statement_.refusals.erase("fit");
    statement_.size = padded;
    statement_.put_text("fit", "top_left");
    statement_.put_text("fill", "mean");
    statement_.put("unscale_by_axis", true);
    statement_.boxes_span_padding = true;
  }

  Json settings_;
  Quirk quirk_;
  Statement& statement_;
};

/// With no class to take defaults from, the steps are those that the settings name.
Json settings_without_class(const Json& saved) {
  const bool crops = saved.contains("crop_size");
  Json settings = Processor{.defaults = R"({"resample": 2})"}.settings(saved);
  settings.emplace("do_center_crop", crops);
  if (!saved.contains("default_to_square"))
    settings["default_to_square"] = settings["do_center_crop"] != true;
  return settings;
}

}  // namespace

std::optional<Statement> from_transformers(const ConfigFiles& files, const Graph& graph) {
  Statement statement{.source = files.processor_file, .is_assumed = files.processor.is_null()};
  const Json saved =
      statement.is_assumed ? usual_processor_settings(files.config) : files.processor;
  if (saved.is_null()) return std::nullopt;
  if (saved.is_string()) {
    statement.fault = saved.get<std::string>();
    return statement;
  }
  const Processor* processor = find_processor(saved, files.config);
  // With no class, a step that the file does not describe stays as the recipe has it.
  const bool has_size = processor != nullptr || saved.contains("size");
  const bool has_levels = processor != nullptr || saved.contains("image_mean") ||
                          field_of(saved, "do_normalize") == false;
  try {
    const ProcessorReader reader(
        processor != nullptr ? processor->settings(saved) : settings_without_class(saved),
        processor != nullptr ? processor->quirk : Quirk::none, statement);
    if (has_levels) reader.read_levels();
    if (has_size || saved.contains("resample")) reader.read_filter();
    if (const std::string name = processor_class(saved); processor == nullptr && !name.empty()) {
      statement.refusals["fit"] =
          "the steps of " + printable(name) + ", a class that it does not know";
    } else if (has_size) {
      reader.read_fit(takes_mask(graph));
    }
  } catch (const InvalidInput& error) {
    statement.fault = error.what();
  }
  return statement;
}

}  // namespace foveal
