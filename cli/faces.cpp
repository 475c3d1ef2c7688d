#include "foveal/faces.h"

#include <utility>

#include "foveal/unstable/fail.h"
#include "foveal/unstable/streams.h"
#include "foveal/unstable/tasks.h"
#include "stream_command.h"

namespace foveal::cli {
namespace {

class Faces final : public StreamCommand {
 public:
  void declare(Flags& flags) override {
    flags.positional("PACK", pack_, "A folder of models, or its TOML file");
    declare_inputs(flags);
    declare_outputs(flags);
    flags.option("--match", "FOLDER", references_,
                 "Name each face's nearest photo in this folder, with the cosine");
    flags.option("--variant", "NAME", face_options_.variant,
                 "Which of the folders PACK/<stage>/<variant> to use");
    flags.option("--conf", "X", face_options_.conf, "The score that a face must reach");
    flags.option("--iou", "X", face_options_.iou, "The overlap at which a face hides another");
    flags.option("--max-det", "N", face_options_.max_det, "The most faces in one image");
    flags.heading("Stages");
    for (const std::string_view name : unstable::kFaceStages) {
      const std::string stage(name);
      flags.custom(fmt::format("--{}-recipe", name), "NAME|FILE", "Replaces the pack's recipe",
                   [this, stage](const std::string& text) { face_options_.recipes[stage] = text; });
      flags.custom(fmt::format("--{}-max-batch-size", name), "N", "Replaces the pack's, or 4",
                   [this, stage](const std::string& text) {
                     face_options_.max_batch_sizes[stage] = parse_number<int>(text);
                   });
    }
    flags.engine_options(options_);
  }

  int run() override {
    unstable::check_options(stream_options_);
    const FacePipeline faces(pack_, face_options_, options_);
    unstable::Gallery gallery;
    if (!references_.empty()) {
      gallery = unstable::read_gallery(faces, references_, stream_options_.decoder);
    }
    return run_job([&] {
      return unstable::stream(faces, inputs_, stream_options_, std::move(gallery)).job();
    });
  }

 private:
  std::filesystem::path pack_;
  std::string references_;
  FaceOptions face_options_;
};

const RegisterCommand<Faces> kFaces("faces", "Find, describe and recognize faces");

}  // namespace
}  // namespace foveal::cli
