#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "pipeline/sink.h"

namespace foveal::pipeline {
namespace {

constexpr results::FileKind kYoloFile{"labels/", ".txt"};

/// A line a box: class, centre and size as fractions of the image.
class YoloSink final : public Sink {
 public:
  void render(Item& item) const override {
    // Some models leave their boxes unclipped, and YOLO's readers refuse what is outside 0..1.
    const auto fraction = [](double value, int size) { return std::clamp(value / size, 0.0, 1.0); };
    const Detections found = to_detections(item.result);
    std::string text;
    for (std::size_t i = 0; i < found.size(); ++i) {
      const Box& box = found.boxes[i];
      const double x1 = fraction(box.x1, item.width);
      const double y1 = fraction(box.y1, item.height);
      const double x2 = fraction(box.x2, item.width);
      const double y2 = fraction(box.y2, item.height);
      text += fmt::format("{} {:g} {:g} {:g} {:g}\n", found.classes[i], (x1 + x2) / 2,
                          (y1 + y2) / 2, x2 - x1, y2 - y1);
    }
    item.files.push_back({kYoloFile, std::move(text)});
  }
};

const RegisterFormat kYolo({.name = "yolo",
                            .columns = {"boxes", "scores", "classes"},
                            .frame_files = {kYoloFile},
                            .rank = 2,
                            .create = make_sink<YoloSink>});

}  // namespace
}  // namespace foveal::pipeline
