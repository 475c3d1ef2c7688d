#include "tools/eval/curves.h"

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/file.h"
#include "core/text.h"
#include "formats/foreign.h"
#include "formats/model_file.h"

namespace foveal::eval {
namespace {

/// The first line, by which a later run knows that it may replace the file.
constexpr std::string_view kCurvesMark = "<!-- foveal eval: precision and recall -->";

// A chart's layout, in pixels.
constexpr int kChartWidth = 860;
constexpr int kChartHeight = 520;
constexpr int kPlotLeft = 70;
constexpr int kPlotTop = 50;
constexpr int kPlotWidth = 480;
constexpr int kPlotHeight = 410;
constexpr int kLegendLeft = kPlotLeft + kPlotWidth + 24;
constexpr int kLegendStep = 22;
constexpr std::size_t kLongestLabel = 26;

/// For the classes with the most truths. The others are grey.
constexpr std::array kCurveColours{"#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd",
                                   "#8c564b", "#e377c2", "#bcbd22", "#17becf"};
constexpr const char* kGrey = "#c8c8c8";

std::string xml_text(std::string_view name) {
  // The last two are not characters in XML.
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kEscapes{
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\uFFFE", "\uFFFD"}, {"\uFFFF", "\uFFFD"}}};
  std::string text = printable(name);
  for (const auto& [from, to] : kEscapes) {
    for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
      text.replace(at, from.size(), to);
    }
  }
  return text;
}

std::string legend_name(std::string_view name) {
  if (name.size() <= kLongestLabel) return std::string(name);
  return std::string(name.substr(0, utf8_prefix_size(name.substr(0, kLongestLabel - 1)))) + "…";
}

std::string axes(const Scores& scores) {
  const std::string_view overlap = scores.kind == "keypoints" ? "OKS"
                                   : scores.kind == "rotated" ? "ProbIoU"
                                                              : "IoU";
  constexpr int kBottom = kPlotTop + kPlotHeight;
  std::string svg = fmt::format(
      R"svg(<text x="{0}" y="30" font-size="17">{1}, at {2} 0.5</text>
<text x="{3}" y="{4}" text-anchor="middle">recall</text>
<text transform="translate(24 {5}) rotate(-90)" text-anchor="middle">precision</text>
)svg",
      kPlotLeft, scores.kind, overlap, kPlotLeft + kPlotWidth / 2, kBottom + 42,
      kPlotTop + kPlotHeight / 2);
  for (int tick = 0; tick <= 5; ++tick) {
    const int x = kPlotLeft + kPlotWidth * tick / 5;
    const int y = kBottom - kPlotHeight * tick / 5;
    svg += fmt::format(R"(<path d="M{0} {1}v{2}M{3} {4}h{5}" stroke="#e8e8e8"/>
<text x="{0}" y="{6}" text-anchor="middle">{9:.1f}</text>
<text x="{7}" y="{8}" text-anchor="end">{9:.1f}</text>
)",
                       x, kPlotTop, kPlotHeight, kPlotLeft, y, kPlotWidth, kBottom + 20,
                       kPlotLeft - 8, y + 4, tick / 5.0);
  }
  return svg;
}

std::string curve(std::span<const double> precision, std::string_view name, const char* colour,
                  double width) {
  std::string points;
  for (std::size_t level = 0; level < precision.size(); ++level) {
    points += fmt::format("{:.1f},{:.1f} ", kPlotLeft + kPlotWidth * (level / 100.0),
                          kPlotTop + kPlotHeight * (1 - precision[level]));
  }
  return fmt::format(
      R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="{}"><title>{}</title></polyline>
)",
      points, colour, width, xml_text(name));
}

std::string legend_row(std::size_t row, std::string_view name, const char* colour,
                       std::string_view value) {
  const std::size_t y = kPlotTop + (row + 1) * kLegendStep;
  return fmt::format(R"(<path d="M{0} {1}h20" stroke="{2}" stroke-width="3"/>
<text x="{3}" y="{4}">{5}</text><text x="{6}" y="{4}" text-anchor="end">{7}</text>
)",
                     kLegendLeft, y - 4, colour, kLegendLeft + 28, y, xml_text(legend_name(name)),
                     kChartWidth - 16, value);
}

std::string chart(const Scores& scores) {
  std::vector<const ClassScores*> classes;
  for (const ClassScores& own : scores.classes) {
    if (own.truths > 0) classes.push_back(&own);
  }
  std::string svg = axes(scores);
  if (classes.empty()) return svg;
  std::ranges::stable_sort(classes, std::greater(), &ClassScores::truths);
  const auto ap50 = [](const Metrics& metrics) {
    return fmt::format("{:.3f}", metrics.at("map50"));
  };

  std::vector<double> mean(classes[0]->precision.size());
  // From the last, so that the coloured curves lie over the grey.
  for (std::size_t i = classes.size(); i-- > 0;) {
    const ClassScores& own = *classes[i];
    for (std::size_t at = 0; at < mean.size(); ++at) mean[at] += own.precision[at] / classes.size();
    if (i >= kCurveColours.size()) {
      svg += curve(own.precision, own.name, kGrey, 1);
      continue;
    }
    svg += curve(own.precision, own.name, kCurveColours[i], 1.5);
    svg += legend_row(i + 2, own.name, kCurveColours[i], ap50(own.metrics));
  }
  if (classes.size() > kCurveColours.size()) {
    const std::string others = fmt::format("{} more", classes.size() - kCurveColours.size());
    svg += legend_row(kCurveColours.size() + 2, others, kGrey, "");
  }
  return svg + curve(mean, "all classes", "black", 3) + legend_row(0, "", "none", "AP50") +
         legend_row(1, "all classes", "black", ap50(scores.metrics));
}

}  // namespace

void check_curves_file(const std::filesystem::path& path) {
  if (ascii_lower(path.extension().string()) != ".svg") {
    fail("{}: the curves are SVG, so the name must end in .svg", path.string());
  }
  check_replaceable(path, "a chart of foveal's curves", [](const std::filesystem::path& file) {
    return read_start(file).starts_with(kCurvesMark);
  });
}

void write_curves(const std::filesystem::path& path, const Evaluation& evaluation) {
  std::string svg = fmt::format(
      R"({2}
<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}"
  font-family="sans-serif" font-size="13">
<rect width="{0}" height="{1}" fill="white"/>
)",
      kChartWidth, kChartHeight * evaluation.scores.size(), kCurvesMark);
  for (std::size_t i = 0; i < evaluation.scores.size(); ++i) {
    svg += fmt::format("<g transform=\"translate(0 {})\">\n{}</g>\n", i * kChartHeight,
                       chart(evaluation.scores[i]));
  }
  if (path.has_parent_path()) create_folder(path.parent_path());
  write_file(path, svg + "</svg>\n");
}

}  // namespace foveal::eval
