#include "report.h"

#include <fmt/format.h>

#include <algorithm>

#include "foveal/unstable/syntax.h"
#include "foveal/unstable/text.h"

namespace foveal::cli {
namespace {

constexpr std::size_t kWidestCell = 60;

std::string shortened(const std::string& text) {
  return text.size() > kWidestCell ? text.substr(0, kWidestCell - 3) + "..." : text;
}

/// In a terminal's columns, by which fmt pads.
std::size_t width_of(const std::string& text) {
  return 2 * text.size() - fmt::formatted_size("{:{}}", text, text.size());
}

}  // namespace

std::string table(Rows rows, std::size_t first_number) {
  std::vector<std::size_t> widths;
  for (auto& row : rows) {
    // Cells quote the model, which may hold line breaks or terminal escapes.
    std::ranges::transform(row, row.begin(),
                           [](const std::string& cell) { return printable(cell); });
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      line += fmt::format("  {}{}", i < first_number ? row[i] : padding,
                          i < first_number ? padding : row[i]);
    }
    text.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  }
  return text;
}

std::string section(std::string_view title, const Rows& rows) {
  return rows.empty() ? "" : fmt::format("\n{}\n{}", title, table(rows));
}

std::string steps_table(const PlanReport& plan, bool timed) {
  Rows rows{{"step", "operators", "kernel", "segment", "precision", "moves", "MFLOP"}};
  if (timed) rows[0].insert(rows[0].end(), {"us", "%", "GB/s", "TFLOP/s"});
  double total = 0;
  for (const StepReport& step : plan.steps) total += step.milliseconds;
  // Many steps share a reason, so each is a footnote.
  std::vector<std::string> reasons;
  for (const StepReport& step : plan.steps) {
    std::string precision = step.precision;
    if (!step.reason.empty()) {
      const auto index = std::ranges::find(reasons, step.reason) - reasons.begin();
      if (index == std::ssize(reasons)) reasons.push_back(step.reason);
      precision += fmt::format(" [{}]", index + 1);
    }
    rows.push_back({shortened(step.name), shortened(step.ops), shortened(step.implementation),
                    step.segment, precision, bytes_text(step.bytes),
                    fmt::format("{:.1f}", step.flops / 1e6)});
    if (!timed || step.milliseconds <= 0) continue;
    rows.back().insert(
        rows.back().end(),
        {fmt::format("{:.1f}", step.milliseconds * 1e3),
         fmt::format("{:.1f}", step.milliseconds / total * 100),
         fmt::format("{:.0f}", static_cast<double>(step.bytes) / step.milliseconds / 1e6),
         fmt::format("{:.1f}", step.flops / step.milliseconds / 1e9)});
  }
  Rows notes;
  for (const std::string& reason : reasons) {
    notes.push_back({fmt::format("[{}]", notes.size() + 1), reason});
  }
  return table(std::move(rows), 5) + section("Reasons for the precisions", notes);
}

}  // namespace foveal::cli
