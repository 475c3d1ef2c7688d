#include "tools/eval/polygons.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "core/error.h"

namespace foveal::eval {
namespace {

// pycocotools draws an outline on a grid five times as fine as the pixels. A column of the mask
// changes between 0 and 1 wherever that outline steps across the column's centre.
constexpr std::int64_t kFineSteps = 5;
/// The fine position just before a pixel's centre.
constexpr std::int64_t kBeforeCentre = 2;
constexpr double kFarthestCorner = 1e8;

struct FinePoint {
  std::int64_t x;
  std::int64_t y;
};

/// As pycocotools rounds, which is not to the nearest below 0.
std::int64_t snap(double value) { return static_cast<std::int64_t>(std::trunc(value + 0.5)); }

/// The lesser fine y of the step that the edge takes from fine `x` to `x + 1`.
std::int64_t crossing_of(FinePoint from, FinePoint to, std::int64_t x) {
  const bool is_steep = std::abs(to.y - from.y) > std::abs(to.x - from.x);
  if (is_steep ? from.y > to.y : from.x > to.x) std::swap(from, to);
  const auto dx = static_cast<double>(to.x - from.x);
  const auto dy = static_cast<double>(to.y - from.y);
  if (!is_steep) {
    const auto y_at = [&](std::int64_t at) { return snap(from.y + dy / dx * (at - from.x)); };
    return std::min(y_at(x), y_at(x + 1));
  }
  std::int64_t before = from.y;
  for (std::int64_t after = to.y; after - before > 1;) {
    const std::int64_t middle = std::midpoint(before, after);
    const bool is_right = snap(from.x + dx / dy * (middle - from.y)) > x;
    (is_right == (dx > 0) ? after : before) = middle;
  }
  return before;
}

/// The pixels, counted down each column, at which the polygon's mask changes. Sorted.
std::vector<std::int64_t> changes_of(Polygon polygon, std::int64_t width, std::int64_t height) {
  const auto corner = [&](std::size_t at) {
    at %= polygon.size();
    if (std::max(std::abs(polygon[at]), std::abs(polygon[at + 1])) > kFarthestCorner) {
      fail("a polygon has a corner at {}, {}, far from any image", polygon[at], polygon[at + 1]);
    }
    return FinePoint{snap(kFineSteps * polygon[at]), snap(kFineSteps * polygon[at + 1])};
  };
  std::vector<std::int64_t> changes;
  for (std::size_t at = 0; at < polygon.size(); at += 2) {
    const FinePoint from = corner(at);
    const FinePoint to = corner(at + 2);
    const auto [left, right] = std::minmax(from.x, to.x);
    for (auto column = std::max<std::int64_t>(left / kFineSteps, 0); column < width; ++column) {
      const std::int64_t x = column * kFineSteps + kBeforeCentre;
      if (x >= right) break;
      if (x < left) continue;
      const std::int64_t row = (crossing_of(from, to, x) + kBeforeCentre) / kFineSteps;
      changes.push_back(column * height + std::clamp<std::int64_t>(row, 0, height));
    }
  }
  std::ranges::sort(changes);
  return changes;
}

}  // namespace

Runs rasterize(std::span<const Polygon> polygons, std::int64_t width, std::int64_t height) {
  std::vector<std::pair<std::int64_t, std::int64_t>> spans;
  for (const Polygon polygon : polygons) {
    if (polygon.size() % 2 != 0) fail("a polygon has {} numbers; expected pairs", polygon.size());
    const std::vector<std::int64_t> changes = changes_of(polygon, width, height);
    for (std::size_t i = 0; i + 1 < changes.size(); i += 2) {
      spans.emplace_back(changes[i], changes[i + 1]);
    }
  }
  std::ranges::sort(spans);

  Runs runs;
  std::int64_t done = 0;
  for (const auto& [begin, end] : spans) {
    if (end <= std::max(begin, done)) continue;
    if (runs.empty() || begin > done) {
      runs.push_back(begin - done);
      runs.push_back(end - begin);
    } else {
      runs.back() += end - done;
    }
    done = end;
  }
  if (done < width * height) runs.push_back(width * height - done);
  return runs;
}

double mask_area(const Runs& runs) {
  double area = 0;
  for (std::size_t i = 1; i < runs.size(); i += 2) area += runs[i];
  return area;
}

Rectangle bounds_of(std::span<const double> points, std::size_t stride) {
  double left = points[0];
  double top = points[1];
  double right = left;
  double bottom = top;
  for (std::size_t at = 0; at < points.size(); at += stride) {
    left = std::min(left, points[at]);
    right = std::max(right, points[at]);
    top = std::min(top, points[at + 1]);
    bottom = std::max(bottom, points[at + 1]);
  }
  return {left, top, right - left, bottom - top};
}

RotatedBox rotated_box_of(Polygon corners) {
  RotatedBox best{};
  double least_area = std::numeric_limits<double>::infinity();
  std::vector<double> turned(corners.size());
  // One of the box's sides runs through two of the corners.
  for (std::size_t a = 0; a < corners.size(); a += 2) {
    for (std::size_t b = 0; b < a; b += 2) {
      const double angle = std::atan2(corners[a + 1] - corners[b + 1], corners[a] - corners[b]);
      const double cos = std::cos(angle);
      const double sin = std::sin(angle);
      for (std::size_t at = 0; at < corners.size(); at += 2) {
        turned[at] = corners[at] * cos + corners[at + 1] * sin;
        turned[at + 1] = corners[at + 1] * cos - corners[at] * sin;
      }
      const auto [left, top, width, height] = bounds_of(turned, 2);
      if (width * height >= least_area) continue;
      least_area = width * height;
      const double x = left + width / 2;
      const double y = top + height / 2;
      best = {x * cos - y * sin, x * sin + y * cos, width, height, angle};
    }
  }
  return best;
}

}  // namespace foveal::eval
