// A mask's outline. The contours are those of OpenCV's findContours() with RETR_EXTERNAL and
// CHAIN_APPROX_SIMPLE, and are joined as YOLO's label files need.
#include <algorithm>
#include <cstdint>
#include <iterator>
#include <limits>
#include <tuple>
#include <utility>
#include <vector>

#include "foveal/mask.h"

namespace foveal {
namespace {

using Pixel = std::array<int, 2>;
using Contour = std::vector<Pixel>;

/// Anticlockwise on the screen, from the right. The even ones share a side with the pixel.
constexpr std::array<Pixel, 8> kNeighbours{
    {{1, 0}, {1, -1}, {0, -1}, {-1, -1}, {-1, 0}, {-1, 1}, {0, 1}, {1, 1}}};
constexpr int kLeftward = 4;

Pixel neighbour(Pixel pixel, int direction) {
  return {pixel[0] + kNeighbours[direction % 8][0], pixel[1] + kNeighbours[direction % 8][1]};
}

/// A mask's window with a margin, from which each piece is erased once it is traced.
class ContourTracer {
 public:
  explicit ContourTracer(const Mask& mask)
      : left_(mask.window().x - 1),
        top_(mask.window().y - 1),
        width_(mask.window().width + 2),
        height_(mask.window().height + 2),
        outside_(std::size_t{1} * width_ * height_) {
    // What the margin does not reach is a piece, or a hole in one.
    erase({left_, top_}, 2, [&](Pixel pixel) { return !mask.at(pixel[0], pixel[1]); });
  }

  /// From the bottom up.
  std::vector<Contour> contours() {
    std::vector<Contour> found;
    for (int y = top_; y < top_ + height_; ++y) {
      for (int x = left_; x < left_ + width_; ++x) {
        if (!is_left({x, y})) continue;
        found.push_back(trace({x, y}));
        erase({x, y}, 1, [](Pixel /*pixel*/) { return true; });
      }
    }
    std::ranges::reverse(found);
    return found;
  }

 private:
  std::size_t index(Pixel pixel) const {
    return std::size_t{1} * (pixel[1] - top_) * width_ + (pixel[0] - left_);
  }

  bool is_left(Pixel pixel) const {
    return pixel[0] >= left_ && pixel[0] < left_ + width_ && pixel[1] >= top_ &&
           pixel[1] < top_ + height_ && outside_[index(pixel)] == 0;
  }

  /// A flood fill through every `step`th neighbour.
  template <class Allows>
  void erase(Pixel start, int step, Allows allows) {
    outside_[index(start)] = 1;
    for (std::vector open{start}; !open.empty();) {
      const Pixel pixel = open.back();
      open.pop_back();
      for (int direction = 0; direction < 8; direction += step) {
        const Pixel next = neighbour(pixel, direction);
        if (!is_left(next) || !allows(next)) continue;
        outside_[index(next)] = 1;
        open.push_back(next);
      }
    }
  }

  /// Suzuki and Abe's border following from a piece's first pixel. It keeps only the turns.
  Contour trace(Pixel start) const {
    int back = kLeftward + 7;
    while (back > kLeftward && !is_left(neighbour(start, back))) --back;
    if (back == kLeftward) return {start};
    const Pixel last = neighbour(start, back);
    Contour turns;
    for (Pixel pixel = start;;) {
      int direction = back + 1;
      while (!is_left(neighbour(pixel, direction))) ++direction;
      if (direction % 8 != (back + 4) % 8) turns.push_back(pixel);
      if (pixel == last && neighbour(pixel, direction) == start) return turns;
      pixel = neighbour(pixel, direction);
      back = (direction + 4) % 8;
    }
  }

  int left_, top_, width_, height_;
  std::vector<std::uint8_t> outside_;
};

/// The indices of the two points that are closest.
std::pair<std::size_t, std::size_t> closest_points(const Contour& a, const Contour& b) {
  std::pair<std::size_t, std::size_t> closest;
  std::int64_t least = std::numeric_limits<std::int64_t>::max();
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::int64_t dx = a[i][0] - b[j][0];
      const std::int64_t dy = a[i][1] - b[j][1];
      if (dx * dx + dy * dy >= least) continue;
      least = dx * dx + dy * dy;
      closest = {i, j};
    }
  }
  return closest;
}

/// Bridges each contour to the next where they are closest. The path goes out along one side of
/// each, round the last, and back along their other sides.
Contour join_contours(std::vector<Contour> contours) {
  const std::size_t count = contours.size();
  std::vector<std::size_t> entries(count);
  std::vector<std::size_t> exits(count);
  for (std::size_t i = 1; i < count; ++i) {
    std::tie(exits[i - 1], entries[i]) = closest_points(contours[i - 1], contours[i]);
  }
  entries.front() = exits.front();
  Contour out;
  Contour back;
  for (std::size_t i = 0; i < count; ++i) {
    Contour& own = contours[i];
    const bool is_end = i == 0 || i + 1 == count;
    if (!is_end && entries[i] > exits[i]) {
      std::ranges::reverse(own);
      entries[i] = own.size() - 1 - entries[i];
      exits[i] = own.size() - 1 - exits[i];
    }
    std::ranges::rotate(own, own.begin() + static_cast<std::ptrdiff_t>(entries[i]));
    own.push_back(own.front());
    if (is_end) {
      out.insert(out.end(), own.begin(), own.end());
      continue;
    }
    const auto exit = own.begin() + static_cast<std::ptrdiff_t>(exits[i] - entries[i]);
    out.insert(out.end(), own.begin(), exit + 1);
    back.insert(back.end(), own.rbegin(), std::make_reverse_iterator(exit));
  }
  out.insert(out.end(), back.rbegin(), back.rend());
  return out;
}

}  // namespace

std::vector<std::array<int, 2>> Mask::polygon() const {
  std::vector<Contour> contours = ContourTracer(*this).contours();
  if (contours.size() > 1) return join_contours(std::move(contours));
  return contours.empty() ? Contour() : std::move(contours.front());
}

}  // namespace foveal
