// The recipes that have names, in the language that users write their own in.
#include <algorithm>
#include <array>

#include "core/error.h"
#include "tasks/recipe.h"

namespace foveal {
namespace {

struct Builtin {
  std::string_view name;
  std::string_view toml;
};

constexpr auto kBuiltins = std::to_array<Builtin>({
    {"yolov5", R"(
        max_det = 1000
        [input]
        fit = "letterbox"
        multiple = 32
        scale = 0.00392156862745098
        fill = 114
        [output]
        columns = ["box", "objectness", "scores"]
        coding = "centre")"},
    {"yolov8", R"(
        base = "yolov5"
        iou = 0.7
        max_det = 300
        output.columns = ["box", "scores"])"},
    {"end-to-end", R"(
        base = "yolov8"
        [output]
        columns = ["box", "score", "class"]
        layout = "rows_first"
        coding = "corners"
        nms = "none")"},
    {"yolov7-nms", R"(
        base = "end-to-end"
        output.columns = ["skip", "box", "class", "score"])"},
    {"efficient-nms", R"(
        base = "end-to-end"
        output.columns = [])"},
    {"yolox", R"(
        [input]
        fit = "top_left"
        multiple = 32
        colours = "bgr"
        fill = 114
        [output]
        columns = ["box", "objectness", "scores"]
        coding = "grid_exp"
        strides = [8, 16, 32])"},
    {"yolox-decoded", R"(
        base = "yolox"
        output.coding = "centre")"},
    {"fastestdet", R"(
        conf = 0.65
        [input]
        colours = "bgr"
        scale = 0.00392156862745098
        [output]
        columns = ["objectness", "box", "scores"]
        coding = "grid_tanh"
        strides = [16]
        objectness_power = 0.6)"},
    {"detr", R"(
        conf = 0.5
        [input]
        fit = "shortest_side"
        fixed_fit = "stretch"
        filter = "pillow"
        shortest = 800
        longest = 1333
        scale = 0.00392156862745098
        mean = [0.485, 0.456, 0.406]
        std = [0.229, 0.224, 0.225]
        [output]
        coding = "centre"
        units = "image"
        activation = "softmax"
        background = "last"
        nms = "none")"},
    {"rt-detr", R"(
        [input]
        multiple = 32
        scale = 0.00392156862745098
        [output]
        columns = ["box", "scores"]
        layout = "rows_first"
        coding = "centre"
        units = "image"
        nms = "none")"},
    {"rt-detr-end-to-end", R"(
        base = "rt-detr"
        output.columns = ["box", "score", "class"])"},
    {"rt-detr-logits", R"(
        base = "rt-detr"
        conf = 0.5
        input.filter = "pillow"
        [output]
        columns = []
        activation = "sigmoid"
        multi_label = true)"},
    {"rt-detr-deploy", R"(
        base = "rt-detr"
        conf = 0.5
        input.filter = "pillow"
        [output]
        columns = []
        coding = "corners"
        units = "pixels")"},
    {"boxes-scores", R"(
        base = "yolov8"
        iou = 0.45
        [output]
        columns = []
        coding = "corners")"},
    {"ultraface", R"(
        conf = 0.5
        iou = 0.3
        [input]
        mean = 127
        std = 128
        [output]
        units = "canvas"
        background = "first")"},
    {"faster-rcnn", R"(
        conf = 0.9
        [input]
        fit = "shortest_side"
        filter = "pillow"
        shortest = 800
        multiple = 32
        colours = "bgr"
        mean = [102.9801, 115.9465, 122.7717]
        [output]
        class_offset = -1
        nms = "none"
        clip = false)"},
    {"torchvision", R"(
        conf = 0.5
        [input]
        fit = "original"
        scale = 0.00392156862745098
        fill = [124, 116, 104]
        [output]
        background = "first"
        nms = "none")"},
});

}  // namespace

std::vector<std::string_view> builtin_recipe_names() {
  std::vector<std::string_view> names(kBuiltins.size());
  std::ranges::transform(kBuiltins, names.begin(), &Builtin::name);
  return names;
}

Recipe builtin_recipe(std::string_view name) {
  const auto* found = std::ranges::find(kBuiltins, name, &Builtin::name);
  if (found == kBuiltins.end()) {
    fail("no recipe is called {}; the built-in ones are {}", toml_string(name),
         fmt::join(builtin_recipe_names(), ", "));
  }
  Recipe recipe = parse_recipe(found->toml);
  recipe.name = name;
  return recipe;
}

}  // namespace foveal
