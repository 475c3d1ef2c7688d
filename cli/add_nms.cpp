#include "foveal/add_nms.h"

#include "command.h"

namespace foveal::cli {
namespace {

class AddNms : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", model_,
                     "A YOLO model: an ONNX file, an engine file or hf:owner/repo/file.onnx");
    flags.option("-o,--output", "FILE", output_, "The ONNX file to write").require();
    flags.option("--conf", "X", options_.conf, "The score that a box must reach");
    flags.option("--iou", "X", options_.iou, "The overlap at which a box hides another");
    flags.option("--max-det", "N", options_.max_det, "The most boxes in one image (100)");
    flags.toggle("--class-agnostic", options_.class_agnostic,
                 "Boxes hide those of other classes too");
    flags.toggle("--standard", options_.standard,
                 "Write plain ONNX operators, not EfficientNMS_TRT");
    flags.option("--recipe", "NAME|FILE", options_.recipe,
                 "How to read the head; by default it is told from the model");
  }

  int run() override {
    add_nms(model_, output_, options_);
    return kAllDone;
  }

 private:
  std::string model_;
  std::filesystem::path output_;
  AddNmsOptions options_;
};

const RegisterCommand<AddNms> kAddNms("add-nms",
                                      "Append NMS to a YOLO model, and write it as ONNX");

}  // namespace
}  // namespace foveal::cli
