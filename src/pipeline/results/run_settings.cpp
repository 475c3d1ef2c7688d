#include "pipeline/results/run_settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/hash.h"
#include "core/text.h"

namespace foveal::results {
namespace {

std::string_view shown_part(std::string_view line) {
  return trim(line.substr(std::min(line.find(' '), line.size())));
}

std::string_view first_word(std::string_view line) { return line.substr(0, line.find(' ')); }

/// Whether `lines` has the same setting, with any value.
bool lists(const std::vector<Line>& lines, const Line& setting) {
  const auto name = [](const Line& line) { return first_word(shown_part(line.text)); };
  return std::ranges::count(lines, name(setting), name) > 0;
}

std::uint64_t value_digest(const Setting& setting) {
  return digest_of(fmt::format("{}\n{}", setting.name, setting.value));
}

}  // namespace

std::uint64_t results_digest(const RunSettings& settings) {
  std::string all;
  for (const Setting& setting : settings) {
    if (setting.changes_results) all += fmt::format("{:x} ", value_digest(setting));
  }
  return digest_of(all);
}

std::string encode_settings(const RunSettings& settings) {
  std::string text;
  for (const Setting& setting : settings) {
    text += fmt::format("{:x} {} {}\n", value_digest(setting), setting.name,
                        setting.given.empty() ? "unset" : printable(setting.given));
  }
  return text;
}

std::optional<std::string> difference(const std::string& earlier, const RunSettings& settings) {
  RunSettings as_then = settings;
  for (Setting& setting : as_then) {
    for (const std::string& former : setting.former_values) {
      const std::string digest = fmt::format("{:x} ", value_digest({setting.name, "", former}));
      if (earlier.find(digest) != std::string::npos) setting.value = former;
    }
  }
  const std::string text = encode_settings(as_then);
  const std::vector<Line> then = lines_of(earlier);
  const std::vector<Line> now = lines_of(text);
  const auto compared = [](const Line& line) { return first_word(line.text); };
  const auto [a, b] = std::ranges::mismatch(then, now, {}, compared, compared);
  if (a == then.end() && b == now.end()) return std::nullopt;
  // Some settings are listed only if they are given.
  if (a == then.end() || (b != now.end() && !lists(then, *b))) {
    return describe_change("", shown_part(b->text));
  }
  const bool is_dropped = b == now.end() || !lists(now, *a);
  return describe_change(shown_part(a->text), is_dropped ? "" : shown_part(b->text));
}

std::string describe_change(std::string_view earlier, std::string_view now) {
  if (earlier.empty()) return fmt::format(R"(this run has "{}", and the earlier one did not)", now);
  if (now.empty())
    return fmt::format(R"(the earlier run had "{}", and this one does not)", earlier);
  if (earlier == now) return fmt::format(R"(what "{}" stands for has changed since)", now);
  return fmt::format(R"(the earlier run had "{}", and this one has "{}")", earlier, now);
}

}  // namespace foveal::results
