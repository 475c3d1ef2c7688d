#include "tasks/reading/observation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "tasks/reading/probe_picture.h"
#include "vision/decode_math.h"

namespace foveal::reading {
namespace {

using vision::Corners;

/// So many different boxes do not all keep an order by chance.
constexpr std::size_t kManyBoxes = 30;
/// A box may overhang the picture, but not by a whole picture. In pixels, none is so small.
constexpr float kLargestFraction = 2;
constexpr float kSignOverlap = 0.75F;
/// A probability that was rounded to fp16 or quantized may pass 1 by this much.
constexpr float kScoreRounding = 0.01F;

constexpr std::array<std::string_view, 3> kBoxCodings{"corners", "centre", "corner_size"};

Corners as_corners(std::string_view coding, Corners t) {
  using enum vision::BoxCoding;
  return vision::to_corners(coding == "corners"  ? corners
                            : coding == "centre" ? centre
                                                 : corner_size,
                            t);
}

Corners box_in(const Observation& seen, std::int64_t row, int first) {
  return {seen.at(row, first), seen.at(row, first + 1), seen.at(row, first + 2),
          seen.at(row, first + 3)};
}

/// Each once, without the rows that only pad.
std::vector<Corners> distinct_boxes(const Observation& seen, int first) {
  std::set<std::array<float, 4>> met;
  std::vector<Corners> boxes;
  for (std::int64_t row = 0; row < seen.rows(); ++row) {
    const Corners box = box_in(seen, row, first);
    const bool pads = box.x1 <= 0 && box.x1 == box.y1 && box.x1 == box.x2 && box.x1 == box.y2;
    if (!pads && vision::is_finite(box) && met.insert({box.x1, box.y1, box.x2, box.y2}).second)
      boxes.push_back(box);
  }
  return boxes;
}

std::vector<std::string_view> possible_codings(const std::vector<Corners>& boxes, float width,
                                               float height) {
  const auto share = [&](std::string_view coding, auto test) {
    const auto passes = [&](Corners t) { return test(as_corners(coding, t)); };
    return static_cast<double>(std::ranges::count_if(boxes, passes)) /
           static_cast<double>(boxes.size());
  };
  const auto is_ordered = [](Corners box) { return box.x1 <= box.x2 && box.y1 <= box.y2; };
  const auto is_inside = [&](Corners box) {
    return box.x1 > -0.02F * width && box.y1 > -0.02F * height && box.x2 < 1.02F * width &&
           box.y2 < 1.02F * height;
  };
  // A few boxes of the background may be inside out.
  const bool may_be_corners = share("corners", is_ordered) >= 0.95;
  if (may_be_corners && boxes.size() >= kManyBoxes) return {"corners"};
  std::vector<std::string_view> codings;
  if (may_be_corners) codings.emplace_back("corners");
  if (share("centre", is_ordered) < 0.95) return codings;
  const double lead =
      boxes.size() < kManyBoxes ? 0 : share("centre", is_inside) - share("corner_size", is_inside);
  if (lead > -0.15) codings.emplace_back("centre");
  if (lead < 0.15) codings.emplace_back("corner_size");
  return codings;
}

}  // namespace

Observation::Observation(Evidence& evidence, const Table& table, std::string_view recipe) {
  const Tensor* tensor = evidence.probe(table.output(), recipe);
  if (tensor == nullptr || tensor->size() == 0 || tensor->shape().empty()) return;
  const std::int64_t images = table.has_batch() ? tensor->shape()[0] : 1;
  values_ = tensor->values<const float>().data();
  rows_ = static_cast<std::int64_t>(tensor->size()) / images / table.width();
  row_step_ = table.is_columns_first() ? 1 : table.width();
  column_step_ = table.is_columns_first() ? rows_ : 1;
}

float Observation::at(std::int64_t row, int column) const {
  return values_[row * row_step_ + column * column_step_];
}

template <class Test>
bool Observation::all_of(int first, int count, Test test) const {
  for (std::int64_t row = 0; row < rows_; ++row) {
    for (int column = first; column < first + count; ++column) {
      if (const float value = at(row, column); std::isfinite(value) && !test(value)) return false;
    }
  }
  return true;
}

bool Observation::are_probabilities(int first, int count) const {
  // Some exporters pad their rows with -1.
  return all_of(first, count, [](float value) {
    return (value >= 0 && value <= 1 + kScoreRounding) || value == -1;
  });
}

bool Observation::are_whole(int column) const {
  return all_of(column, 1, [](float value) { return value == std::floor(value); });
}

float Observation::peak(int first, int count) const {
  float most = 0;
  all_of(first, count, [&](float value) {
    most = std::max(most, std::abs(value));
    return true;
  });
  return most;
}

bool Observation::are_mostly_negative(int first, int count) const {
  std::int64_t negative = 0;
  for (std::int64_t row = 0; row < rows_; ++row) {
    int column = first;
    while (column < first + count && at(row, column) < -1) ++column;
    negative += column == first + count ? 1 : 0;
  }
  return 2 * negative > rows_;
}

std::optional<int> Observation::dominant_column(int first, int count, bool are_logits) const {
  for (const int column : {0, count - 1}) {
    std::int64_t dominated = 0;
    for (std::int64_t row = 0; row < rows_; ++row) {
      const float own = at(row, first + column);
      float sum = 0;
      for (int other = 0; are_logits && other < count; ++other)
        sum += std::exp(at(row, first + other) - own);
      dominated += (are_logits ? 1 / sum : own) > 0.6F ? 1 : 0;
    }
    if (count > 1 && 4 * dominated > 3 * rows_) return column;
  }
  return std::nullopt;
}

std::int64_t Observation::best_row(int first, int count) const {
  std::int64_t best = -1;
  float most = 0;
  for (std::int64_t row = 0; row < rows_; ++row) {
    for (int column = first; column < first + count; ++column) {
      if (best >= 0 && !(at(row, column) > most)) continue;
      best = row;
      most = at(row, column);
    }
  }
  return best;
}

ObservedBoxes::ObservedBoxes(const Observation& seen, int first, std::int64_t best_row,
                             vision::Size canvas)
    : codings(kBoxCodings.begin(), kBoxCodings.end()) {
  const std::vector<Corners> boxes = distinct_boxes(seen, first);
  if (boxes.empty()) return;
  are_fractions = seen.peak(first, 4) <= kLargestFraction;
  const auto width = static_cast<float>(*are_fractions ? 1 : canvas.width);
  const auto height = static_cast<float>(*are_fractions ? 1 : canvas.height);
  codings = possible_codings(boxes, width, height);
  if (best_row < 0 || best_row >= seen.rows()) return;

  const float across = static_cast<float>(canvas.width) / width;
  const float down = static_cast<float>(canvas.height) / height;
  for (const std::string_view coding : kBoxCodings) {
    for (const bool swaps : {false, true}) {
      Corners box = as_corners(coding, box_in(seen, best_row, first));
      if (swaps) box = {box.y1, box.x1, box.y2, box.x2};
      box = {box.x1 * across, box.y1 * down, box.x2 * across, box.y2 * down};
      if (!(vision::overlap(box, sign_on(canvas)) > kSignOverlap)) continue;
      codings = {coding};
      is_y_first = swaps;
      return;
    }
  }
}

bool ObservedBoxes::allows(std::string_view coding) const {
  return std::ranges::count(codings, coding) > 0;
}

}  // namespace foveal::reading
