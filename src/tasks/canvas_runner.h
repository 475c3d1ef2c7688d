#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "engine/runner.h"
#include "vision/image_math.h"

namespace foveal {

/// Runs a network whose canvas follows the picture, and chooses the canvases that repay tuning: the
/// first, one that many pictures in a row have had, as a video's frames do, and one that keeps
/// coming up. Its inputs are an image table and a canvas tensor.
class CanvasRunner final : public Runner {
 public:
  /// A frozen engine chooses none, and so uses only the builds that it has.
  CanvasRunner(std::shared_ptr<ModelProgram> program, const Options& options, Batching batching);

  Route route(std::vector<Shape> shapes) override;
  /// Chooses these, and no others from now on.
  void settle(std::span<const vision::Size> canvases);

 private:
  /// A width and a height.
  using Canvas = std::pair<int, int>;

  bool is_tuned_row(std::span<const Shape> shapes, const std::vector<bool>& batched) override;
  /// A plan for every number of rows on every canvas would be too many to keep.
  bool pads(const Route& /*route*/) override { return true; }
  void count(Canvas canvas, std::int64_t rows);

  std::mutex choice_mutex_;
  bool is_settled_;
  std::set<Canvas> chosen_;
  std::map<Canvas, std::int64_t> rows_seen_;
  Canvas last_;
  std::int64_t rows_in_a_row_ = 0;
};

}  // namespace foveal
