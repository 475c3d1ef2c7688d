// The defaults are those of transformers 5.27. tests/python/test_library_preprocessing.py compares
// each class with the installed one.
#include "tasks/feeding/processors.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "tasks/feeding/json_fields.h"

namespace foveal {
namespace {

constexpr std::string_view kSharedDefaults = R"({
  "do_resize": true, "size": 224, "default_to_square": true, "resample": 3, "antialias": true,
  "crop_size": 224, "do_rescale": true, "do_normalize": true, "levels": "half"})";

constexpr std::string_view kNamedLevels = R"({
  "half": {"image_mean": 0.5, "image_std": 0.5},
  "imagenet": {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]},
  "clip": {"image_mean": [0.48145466, 0.4578275, 0.40821073],
           "image_std": [0.26862954, 0.26130258, 0.27577711]}})";

constexpr std::string_view kLikeClip =
    R"({"default_to_square": false, "do_center_crop": true, "levels": "clip"})";
constexpr std::string_view kLikeDetr = R"({"size": 800, "default_to_square": false, "resample": 2,
    "levels": "imagenet", "do_pad": true})";
constexpr std::string_view kLikeMobileNet =
    R"({"size": 256, "default_to_square": false, "resample": 2, "do_center_crop": true})";
constexpr std::string_view kLikeTips = R"({"size": 448, "resample": 2, "do_normalize": false})";

constexpr auto kProcessors = std::to_array<Processor>({
    {"Beit", "beit data2vec-vision", "{}"},
    {"Bit", "bit dinov2 dinov2_with_registers focalnet hiera", kLikeClip},
    {"Blip", "blip blip-2", R"({"size": 384, "levels": "clip"})"},
    {"ChineseCLIP", "chinese_clip", kLikeClip},
    {"CLIP", "clip clip_vision_model aimv2 aimv2_vision_model", kLikeClip},
    {"ConditionalDetr", "conditional_detr", kLikeDetr, Quirk::detr},
    {"ConvNext", "convnext convnextv2 cvt regnet resnet",
     R"({"size": 384, "default_to_square": false, "crop_pct": 0.875})", Quirk::convnext},
    {"DeformableDetr", "deformable_detr", kLikeDetr, Quirk::detr},
    {"DeiT", "deit", R"({"size": 256, "do_center_crop": true})"},
    {"DepthPro", "depth_pro", R"({"size": 1536, "resample": 2, "antialias": false})"},
    {"Detr", "detr table-transformer", kLikeDetr, Quirk::detr},
    {"DINOv3ViT", "dinov3_vit dinov3_convnext", R"({"resample": 2, "levels": "imagenet"})"},
    {"DPT", "dpt depth_anything", R"({"size": 384})", Quirk::dpt},
    {"EfficientNet", "efficientnet", R"({"size": 346, "crop_size": 289, "include_top": true})",
     Quirk::efficientnet},
    {"Levit", "levit",
     R"({"default_to_square": false, "do_center_crop": true, "levels": "imagenet"})", Quirk::levit},
    {"MobileNetV1", "mobilenet_v1", kLikeMobileNet},
    {"MobileNetV2", "mobilenet_v2", kLikeMobileNet},
    {"MobileViT", "mobilevit mobilevitv2",
     R"({"default_to_square": false, "do_center_crop": true, "crop_size": 256,
         "do_flip_channel_order": true, "never_normalizes": true})"},
    {"PoolFormer", "poolformer",
     R"({"default_to_square": false, "do_center_crop": true, "crop_pct": 0.9,
         "levels": "imagenet"})",
     Quirk::poolformer},
    {"Pvt", "pvt pvt_v2", R"({"levels": "imagenet"})"},
    {"RfDetr", "rf_detr",
     R"({"size": 800, "default_to_square": false, "resample": 2, "antialias": false,
         "levels": "imagenet", "do_pad": true})",
     Quirk::detr},
    {"RTDetr", "rt_detr rt_detr_v2 d_fine",
     R"({"size": {"height": 640, "width": 640}, "default_to_square": false, "resample": 2,
         "do_normalize": false, "levels": "imagenet"})",
     Quirk::detr},
    {"Segformer", "segformer upernet", R"({"size": 512, "resample": 2, "levels": "imagenet"})"},
    {"Siglip", "siglip siglip_vision_model",
     R"({"size": {"height": 224, "width": 224}, "default_to_square": false})"},
    {"Tipsv2", "tipsv2", kLikeTips},
    {"Tipsv2Dpt", "tipsv2_dpt", kLikeTips},
    {"ViT", "vit vit_mae vit_msn ijepa swin swinv2 dinat swiftformer", R"({"resample": 2})"},
    {"Yolos", "yolos", kLikeDetr, Quirk::yolos},
});

/// By `model_type`.
constexpr std::string_view kPublishedSettings = R"({
  "vit": {}, "beit": {"resample": 2}, "clip_vision_model": {}, "siglip_vision_model": {},
  "dinov3_vit": {},
  "dinov2": {"size": 256, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}})";

}  // namespace

Json Processor::settings(const Json& saved) const {
  Json all = parse_json(kSharedDefaults);
  all.update(parse_json(defaults));
  all.update(parse_json(kNamedLevels).at(text_of(all, "levels")));
  for (const auto& [key, value] : saved.items()) {
    if (!value.is_null()) all[key] = value;
  }
  return all;
}

std::string processor_class(const Json& saved) {
  const std::string name = text_of(saved, "image_processor_type");
  return name.empty() ? text_of(saved, "feature_extractor_type") : name;
}

const Processor* find_processor(const Json& saved, const Json& config) {
  const std::string name = processor_class(saved);
  const std::string type = text_of(config, "model_type");
  const auto serves = [&](const Processor& processor) {
    if (name.empty()) {
      const std::string types = fmt::format(" {} ", processor.model_types);
      return !type.empty() && types.find(' ' + type + ' ') != std::string::npos;
    }
    const auto is_called = [&](std::string_view suffix) {
      return name == fmt::format("{}{}", processor.name, suffix);
    };
    return is_called("ImageProcessor") || is_called("ImageProcessorFast") ||
           is_called("ImageProcessorPil") || is_called("FeatureExtractor");
  };
  const auto found = std::ranges::find_if(kProcessors, serves);
  return found != kProcessors.end() ? &*found : nullptr;
}

Json usual_processor_settings(const Json& config) {
  return field_of(parse_json(kPublishedSettings), text_of(config, "model_type"));
}

}  // namespace foveal
