#include "tasks/canvas_runner.h"

#include "vision/nodes.h"

namespace foveal {
namespace {

constexpr std::int64_t kRowsInARow = 128;
constexpr std::int64_t kRowsInAll = 4096;
constexpr std::size_t kMostTunedCanvases = 8;
/// Past this many, the sizes are so scattered that counting starts again.
constexpr std::size_t kMostCountedCanvases = 1024;

}  // namespace

CanvasRunner::CanvasRunner(std::shared_ptr<ModelProgram> program, const Options& options,
                           Batching batching)
    : Runner(std::move(program), options.device, std::move(batching)),
      is_settled_(options.frozen) {}

Route CanvasRunner::route(std::vector<Shape> shapes) {
  const vision::Size canvas = vision::canvas_size(shapes.at(1));
  count({canvas.width, canvas.height}, shapes[0].at(0));
  return Runner::route(std::move(shapes));
}

void CanvasRunner::settle(std::span<const vision::Size> canvases) {
  const std::scoped_lock lock(choice_mutex_);
  for (const vision::Size canvas : canvases) chosen_.emplace(canvas.width, canvas.height);
  is_settled_ = true;
}

bool CanvasRunner::is_tuned_row(std::span<const Shape> shapes,
                                const std::vector<bool>& /*batched*/) {
  const vision::Size canvas = vision::canvas_size(shapes[1]);
  const std::scoped_lock lock(choice_mutex_);
  return chosen_.contains({canvas.width, canvas.height});
}

void CanvasRunner::count(Canvas canvas, std::int64_t rows) {
  const std::scoped_lock lock(choice_mutex_);
  if (is_settled_ || chosen_.size() >= kMostTunedCanvases) return;
  if (rows_seen_.size() > kMostCountedCanvases) rows_seen_.clear();
  rows_in_a_row_ = (std::exchange(last_, canvas) == canvas ? rows_in_a_row_ : 0) + rows;
  const std::int64_t in_all = rows_seen_[canvas] += rows;
  if (chosen_.empty() || rows_in_a_row_ >= kRowsInARow || in_all >= kRowsInAll) {
    chosen_.insert(canvas);
  }
}

}  // namespace foveal
