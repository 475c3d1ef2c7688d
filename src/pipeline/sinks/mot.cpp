#include <fmt/format.h>

#include <optional>
#include <string>

#include "core/append_file.h"
#include "pipeline/sink.h"

namespace foveal::pipeline {
namespace {

constexpr results::FileKind kMotFile{"mot/", ".txt"};

/// A line a box. Frames count from 1, and -1 stands for no track id and no world coordinates.
std::string mot_lines(const Item& item) {
  const Detections found = to_detections(item.result);
  std::string text;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const Box& box = found.boxes[i];
    text += fmt::format("{},-1,{:.2f},{:.2f},{:.2f},{:.2f},{:.5f},-1,-1,-1\n",
                        item.frame.value_or(0) + 1, box.x1, box.y1, box.x2 - box.x1,
                        box.y2 - box.y1, found.scores[i]);
  }
  return text;
}

/// MOTChallenge's det.txt, for each video. An image counts as a video of one frame.
class MotSink final : public Sink {
 public:
  void render(Item& item) const override {
    if (!item.frame) item.files.push_back({kMotFile, mot_lines(item)});
  }

  void add_frame(const Item& item, const std::filesystem::path& file) override {
    if (!file_) file_.emplace(file).truncate(0);
    file_->append(mot_lines(item));
  }

  void end_video(bool /*keep*/) override { file_.reset(); }

 private:
  std::optional<AppendFile> file_;
};

const RegisterFormat kMot({.name = "mot",
                           .columns = {"boxes", "scores", "classes"},
                           .frame_files = {kMotFile},
                           .video_file = kMotFile,
                           .create = make_sink<MotSink>});

}  // namespace
}  // namespace foveal::pipeline
