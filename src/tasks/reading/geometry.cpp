#include "tasks/reading/geometry.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "tasks/model_outputs.h"

namespace foveal::reading {
namespace {

constexpr int kSampledRows = 48;
/// Where leaves rest. Not 0, so that no box is empty.
constexpr double kRest = 0.01;
constexpr double kNudge = 1e-4;
/// A grid may overhang its input by a part of a cell, and an int8 model rounds its anchors.
constexpr double kScaleTolerance = 0.12;

/// The golden ratio spreads any number of samples evenly.
double sampled_fraction(int sample) { return std::fmod(0.1379 + sample * 0.6180339887498949, 1); }

bool is_near(double value, double wanted, double tolerance) {
  return std::abs(value - wanted) <= tolerance * std::abs(wanted);
}

/// The element of a feature map that a formula starts from, or null.
const Term* cell_of(const Formula& formula) {
  const auto found = std::ranges::find_if(formula.leaves(), [](const Term* leaf) {
    return is_any(leaf->node, {"Conv"}) && leaf->shape.size() == 4 && leaf->shape[2] > 1 &&
           leaf->shape[3] > 1;
  });
  return found == formula.leaves().end() ? nullptr : *found;
}

/// A row, and where its cell lies as a fraction of the feature map.
struct Sample {
  double fraction;
  const Node* layer;
  std::int64_t channel;
  double x, y;
  double cell_width;
};

double area_of(const Sample& a, const Sample& b, const Sample& c) {
  return (b.x - a.x) * (c.y - a.y) - (c.x - a.x) * (b.y - a.y);
}

/// Three rows of one level and one anchor, far apart. Only their cells differ.
using Triangle = std::array<Sample, 3>;

std::optional<Triangle> widest_triangle(const Table& table, int column) {
  std::vector<Sample> samples;
  for (int sample = 0; sample < kSampledRows; ++sample) {
    const Formula formula = table.formula(column, sampled_fraction(sample));
    const Term* cell = cell_of(formula);
    if (cell == nullptr) continue;
    const auto share = [&](int axis, double cells) {
      return cells / static_cast<double>(cell->shape[axis]);
    };
    samples.push_back({sampled_fraction(sample), cell->node, cell->index[1],
                       share(3, static_cast<double>(cell->index[3])),
                       share(2, static_cast<double>(cell->index[2])), share(3, 1)});
  }
  std::optional<Triangle> widest;
  double most = 0;
  const auto are_alike = [](const Sample& a, const Sample& b) {
    return a.layer == b.layer && a.channel == b.channel;
  };
  for (auto a = samples.begin(); a != samples.end(); ++a) {
    for (auto b = a + 1; b != samples.end(); ++b) {
      for (auto c = b + 1; c != samples.end() && are_alike(*a, *b); ++c) {
        // A finer level fits its input more exactly.
        const double merit = std::abs(area_of(*a, *b, *c)) / a->cell_width;
        if (!are_alike(*a, *c) || merit <= most + 1e-9) continue;
        most = merit;
        widest = Triangle{*a, *b, *c};
      }
    }
  }
  return widest;
}

/// How far a column moves as its cell crosses the whole feature map.
struct Slope {
  double across = 0;
  double down = 0;

  double length() const { return std::hypot(across, down); }
  bool is_like(const Slope& other) const {
    return std::hypot(across - other.across, down - other.down) <= kScaleTolerance * length();
  }
};

Slope slope_of(const Table& table, int column, const Triangle& rows) {
  const auto& [a, b, c] = rows;
  const auto value = [&](const Sample& row) {
    return table.formula(column, row.fraction).at(kRest);
  };
  const double start = value(a);
  const double to_b = value(b) - start;
  const double to_c = value(c) - start;
  const double area = area_of(a, b, c);
  return {(to_b * (c.y - a.y) - to_c * (b.y - a.y)) / area,
          (to_c * (b.x - a.x) - to_b * (c.x - a.x)) / area};
}

void set_units(Geometry& geometry, double width, double height, vision::Size canvas,
               double tolerance) {
  geometry.extent = width;
  geometry.is_in_fractions = is_near(width, 1, tolerance) && is_near(height, 1, tolerance);
  geometry.is_in_pixels = !geometry.is_in_fractions && is_near(width, canvas.width, tolerance) &&
                          is_near(height, canvas.height, tolerance);
}

/// For boxes that do not count from the top left corner.
void drop_units(Geometry& geometry) { geometry.is_in_pixels = geometry.is_in_fractions = false; }

/// Sets the order and the units, if one slope runs across and the other down.
bool set_axes(Geometry& geometry, Slope first, Slope second, vision::Size canvas) {
  geometry.is_y_first = std::abs(first.down) > std::abs(first.across);
  if (geometry.is_y_first) std::swap(first, second);
  if (!(first.across > 1e-3 && second.down > 1e-3) || !first.is_like({first.across, 0}) ||
      !second.is_like({0, second.down})) {
    return false;
  }
  set_units(geometry, first.across, second.down, canvas, kScaleTolerance);
  return true;
}

/// A box's two columns along one axis, in one row.
struct Span {
  Formula low;
  Formula high;

  Span(const Table& table, int column, double fraction)
      : low(table.formula(column, fraction)), high(table.formula(column + 2, fraction)) {}

  /// How the two answer to one leaf.
  struct Response {
    const Term* leaf;
    double low, high;
  };

  std::vector<Response> responses() const {
    std::vector<const Term*> leaves = low.leaves();
    std::ranges::copy_if(high.leaves(), std::back_inserter(leaves),
                         [&](const Term* leaf) { return !low.reads(*leaf); });
    std::vector<Response> all;
    for (const Term* leaf : leaves) {
      const auto nudged = [&](const Term& other) {
        return other.is_same_leaf(*leaf) ? kRest + kNudge : kRest;
      };
      all.push_back({leaf, low.evaluate(nudged, true) - low.at(kRest),
                     high.evaluate(nudged, true) - high.at(kRest)});
    }
    return all;
  }

  /// Whether some leaf moves both alike, as it would two corners.
  bool slides() const {
    return std::ranges::any_of(responses(), [](const Response& to) {
      return to.low != 0 && is_near(to.high, to.low, 0.05);
    });
  }

  /// If `high` is a size: as a box grows, its centre stays and its corner retreats by half.
  std::string_view sized_coding() const {
    double moved = 0;
    double grown = 0;
    for (const Response& to : responses()) {
      if (std::abs(to.high) <= 1e-3 * std::abs(to.low)) continue;
      moved += to.high > 0 ? to.low : -to.low;
      grown += std::abs(to.high);
    }
    if (std::abs(moved) < 0.15 * grown) return "centre";
    return grown > 0 && is_near(moved, -0.5 * grown, 0.3) ? "corner_size" : "";
  }

  /// With every leaf at `value`.
  double size(std::string_view coding, double value) const {
    return high.at(value) - (coding == "corners" ? low.at(value) : 0);
  }
  double centre(std::string_view coding, double value) const {
    return low.at(value) + (coding == "centre" ? 0 : size(coding, value) / 2);
  }
};

/// By how the size and the centre grow with the layers' results.
Lineage lineage_of(const Span& span, std::string_view coding, double stride) {
  if (span.high.softmax_size() > 0) return Lineage::distribution;
  const auto size = [&](double value) { return span.size(coding, value); };
  const auto centre = [&](double value) { return span.centre(coding, value); };
  if (is_near(size(16), size(12), 1e-2)) return Lineage::yolov5;
  if (is_near(size(3) - size(2), size(2) - size(1), 1e-2)) return Lineage::distances;
  if (std::abs(centre(8) - centre(7)) < 1e-2 * std::abs(centre(1) - centre(0))) {
    return Lineage::darknet;
  }
  // RTMDet and the first FCOS take the exponential of each distance.
  if (is_near(centre(1), centre(0), 1e-6)) return Lineage::distances;
  return is_near(size(0), stride, kScaleTolerance) ? Lineage::yolox : Lineage::priors;
}

Geometry grid_geometry(const Table& table, int first, const Triangle& rows, vision::Size canvas) {
  std::array<Slope, 4> slopes;
  for (int column = 0; column < 4; ++column) slopes[column] = slope_of(table, first + column, rows);
  Geometry geometry;
  if (!set_axes(geometry, slopes[0], slopes[1], canvas)) {
    const bool is_still =
        std::ranges::all_of(slopes, [](const Slope& slope) { return slope.length() < 1e-9; });
    return {.state = is_still ? Geometry::State::undecoded : Geometry::State::untraced};
  }
  const auto is_size = [&](int column) {
    return slopes[column].length() < kScaleTolerance * slopes[column - 2].length();
  };
  const Span span(table, first + (geometry.is_y_first ? 1 : 0), rows[0].fraction);
  if (slopes[0].is_like(slopes[2]) && slopes[1].is_like(slopes[3])) {
    // Two points, as of a landmark, have no leaf that pulls them apart.
    if (span.size("corners", 1) <= 0) return {};
    geometry.coding = "corners";
  } else if (is_size(2) && is_size(3)) {
    geometry.coding = span.sized_coding();
  } else {
    return {};
  }
  const double origin = span.centre(geometry.coding, kRest) / geometry.extent - rows[0].x;
  if (std::abs(origin) > kScaleTolerance + 2 * rows[0].cell_width) drop_units(geometry);
  geometry.state = Geometry::State::decoded;
  geometry.lineage = lineage_of(span, geometry.coding, geometry.extent * rows[0].cell_width);
  return geometry;
}

/// Which of a four-channel layer's outputs moves the span's centre most: 0 for x, 1 for y. -1 if
/// none does.
std::int64_t moving_channel(const Span& span, std::string_view coding) {
  std::int64_t channel = -1;
  double most = 0;
  for (const Span::Response& to : span.responses()) {
    const double moved = coding == "corners"  ? (to.low + to.high) / 2
                         : coding == "centre" ? to.low
                                              : to.low + to.high / 2;
    const Shape& shape = to.leaf->shape;
    if (shape.empty() || shape.back() != 4 || moved <= most) continue;
    most = moved;
    channel = to.leaf->index.back();
  }
  return channel;
}

/// What the span's centre would be at the input's edge, and how far to trust that.
std::pair<double, double> query_extent(const Table& table, int column, std::string_view coding) {
  const Span span(table, column, sampled_fraction(0));
  if (is_near(span.centre(coding, 30), span.centre(coding, 25), 1e-3)) {
    return {span.centre(coding, 30), 0.02};
  }
  // With no sigmoid to saturate, the reference points lie about the middle.
  double sum = 0;
  for (int sample = 0; sample < kSampledRows; ++sample)
    sum += Span(table, column, sampled_fraction(sample)).centre(coding, 0);
  return {2 * sum / kSampledRows, 0.5};
}

Geometry query_geometry(const Table& table, int first, vision::Size canvas) {
  // A reference point at the border may be masked, and then nothing moves its box.
  for (int sample = 0; sample < 4; ++sample) {
    const Span along(table, first, sampled_fraction(sample));
    const Span other(table, first + 1, sampled_fraction(sample));
    Geometry geometry{.state = Geometry::State::decoded,
                      .lineage = Lineage::queries,
                      .coding = along.slides() ? "corners" : along.sized_coding()};
    const std::int64_t channel = moving_channel(along, geometry.coding);
    if (channel < 0 || channel > 1 || moving_channel(other, geometry.coding) != 1 - channel)
      continue;
    // Straight from a layer, four numbers may mean anything.
    if (table.column(first).role == Role::raw) return {};
    geometry.is_y_first = channel == 1;
    geometry.is_coding_assumed = geometry.coding == "centre" && along.high.leaves().size() == 1;
    const Span later(table, first, sampled_fraction(sample + 1));
    geometry.has_references = along.low.at(0) != later.low.at(0) ||
                              std::ranges::any_of(along.low.leaves(), [&](const Term* leaf) {
                                return leaf->node != along.low.leaves()[0]->node;
                              });
    const auto [width, tolerance] = query_extent(table, first + channel, geometry.coding);
    const double height = query_extent(table, first + 1 - channel, geometry.coding).first;
    set_units(geometry, width, height, canvas, tolerance);
    const bool saturates = tolerance < kScaleTolerance;
    if (saturates && along.centre(geometry.coding, -30) < -kScaleTolerance * width)
      drop_units(geometry);
    return geometry;
  }
  return {};
}

}  // namespace

Geometry trace_geometry(const Table& table, int first, vision::Size canvas) {
  for (int column = first; column < first + 4; ++column) {
    const TracedColumn& traced = table.column(column);
    if (traced.layer() == nullptr || traced.formula.has_leaf(Term::Kind::unknown)) return {};
  }
  if (cell_of(table.column(first).formula) == nullptr) return query_geometry(table, first, canvas);
  const std::optional<Triangle> rows = widest_triangle(table, first);
  return rows ? grid_geometry(table, first, *rows, canvas) : Geometry();
}

bool is_point(const Table& table, int first, const Geometry& box, vision::Size canvas) {
  if (first + 1 >= table.width() || cell_of(table.column(first).formula) == nullptr) return false;
  const std::optional<Triangle> rows = widest_triangle(table, first);
  Geometry point;
  return rows &&
         set_axes(point, slope_of(table, first, *rows), slope_of(table, first + 1, *rows),
                  canvas) &&
         !point.is_y_first && is_near(point.extent, box.extent, kScaleTolerance);
}

}  // namespace foveal::reading
