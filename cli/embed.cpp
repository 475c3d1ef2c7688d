#include "foveal/embedder.h"
#include "foveal/unstable/log.h"
#include "foveal/unstable/streams.h"
#include "stream_command.h"

namespace foveal::cli {
namespace {

class Embed final : public StreamCommand {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", model_, "An ONNX file, an engine file, or hf:owner/repo/file.onnx");
    declare_inputs(flags);
    flags
        .option("-o,--output", "OUT.npy", stream_options_.output,
                "The file for the vectors, a row for each")
        .require();
    flags.option("--boxes", "FILE", boxes_file_,
                 "The output of foveal detect (- for stdin), a MOT file, or a table of x1, y1, x2, "
                 "y2. Without it, each whole image is embedded");
    flags.option("--recipe", "NAME|FILE", embedder_options_.recipe,
                 "How to cut and normalize a crop; the default is boxmot");
    flags.toggle("--resume", stream_options_.resume, "Carry on from an earlier run into that file");
    flags.engine_options(options_);
  }

  int run() override {
    const auto boxes = unstable::read_boxes(boxes_file_, inputs_, stream_options_.output);
    const Embedder embedder(model_, embedder_options_, options_);
    const int status =
        run_job([&] { return unstable::stream(embedder, inputs_, stream_options_, boxes).job(); });
    if (report_.bad_boxes > 0) {
      log(LogLevel::warning,
          R"({} boxes are empty, outside their image or not finite: see "bad" in the lines)",
          report_.bad_boxes);
    }
    if (boxes.count > report_.vectors) {
      log(LogLevel::warning, "{}: has {} boxes, of which {} are for the inputs that were read",
          boxes.file, boxes.count, report_.vectors);
    }
    return status;
  }

 private:
  std::string model_;
  std::string boxes_file_;
  EmbedderOptions embedder_options_;
};

const RegisterCommand<Embed> kEmbed("embed", "Turn boxes or crops into vectors, for person ReID");

}  // namespace
}  // namespace foveal::cli
