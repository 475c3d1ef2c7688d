#include "tools/add_nms.h"

#include "command.h"
#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/log.h"
#include "formats/model_file.h"
#include "graph/onnx_io.h"
#include "tasks/recipe.h"

namespace foveal::cli {
namespace {

class AddNms : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", model_,
                     "A YOLO model: an ONNX file, an engine file or hf:owner/repo/file.onnx");
    flags.option("-o,--output", "FILE", output_, "The ONNX file to write").require();
    flags.option("--conf", "X", settings_.conf, "The score that a box must reach");
    flags.option("--iou", "X", settings_.iou, "The overlap at which a box hides another");
    flags.option("--max-det", "N", settings_.max_det, "The most boxes in one image (100)");
    flags.toggle("--class-agnostic", settings_.class_agnostic,
                 "Boxes hide those of other classes too");
    flags.toggle("--standard", settings_.standard,
                 "Write plain ONNX operators, not EfficientNMS_TRT");
    flags.option("--recipe", "NAME|FILE", settings_.recipe,
                 "How to read the head; by default it is told from the model");
  }

  int run() override {
    std::error_code ignored;
    if (std::filesystem::equivalent(output_, model_, ignored)) {
      fail("{}: the output would replace the model that it is made from", output_.string());
    }
    check_replaceable(output_, "a model that add-nms wrote", [](const std::filesystem::path& path) {
      std::error_code error;
      return std::filesystem::file_size(path, error) <= limits::kModelBytes &&
             was_exported_by_foveal(read_file(path, limits::kModelBytes));
    });
    const auto is_fraction = [](std::optional<float> value) {
      return !value || (*value >= 0 && *value <= 1);
    };
    if (!is_fraction(settings_.conf)) fail("--conf must be from 0 to 1");
    if (!is_fraction(settings_.iou) || settings_.iou == 0)
      fail("--iou must be over 0, and at most 1");
    if (settings_.max_det < 1 || settings_.max_det > kMostDetections) {
      fail("--max-det must be from 1 to {}", kMostDetections);
    }
    const Engine engine(model_, {.device = Device::cpu()});
    write_file(output_, with_context(model_, [&] {
                 return export_onnx(with_nms(*model_of(engine), settings_));
               }));
    log(LogLevel::info, "wrote {}", output_.string());
    return kAllDone;
  }

 private:
  std::string model_;
  std::filesystem::path output_;
  NmsSettings settings_;
};

const RegisterCommand<AddNms> kAddNms("add-nms",
                                      "Append NMS to a YOLO model, and write it as ONNX");

}  // namespace
}  // namespace foveal::cli
