#include "pipeline/results/format_1.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <tuple>

#include "core/error.h"
#include "core/file.h"
#include "core/hash.h"
#include "core/limits.h"
#include "core/text.h"
#include "pipeline/results/journal_index.h"

namespace foveal::results {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWorkingFolder = "working folder ";
/// Settings that change a run by being there. A face pack has a "model" for each stage.
constexpr std::array<std::string_view, 5> kAdditions{"model", "column", "--classes", "--imgsz",
                                                     "--stride"};

std::optional<std::string> content_of(const std::string& name) {
  if (!is_file(name)) return std::nullopt;
  return read_file(name, limits::kTensorBytes);
}

/// The line that this setting had in format 1.
std::string line_for(const Setting& setting) {
  const std::string& name = setting.name;
  std::string text = setting.given.empty() ? "unset" : setting.given;
  if (name == "--labels" || name == "--match") {
    text = setting.value;
  } else if (name == "model" || name == "pack" || name == "--boxes" || name.ends_with("recipe")) {
    const std::optional<std::string> content = content_of(setting.given);
    text = content ? content_hash(*content) : setting.given;
  }
  return std::string(trim(fmt::format("{} {}", name, printable(text))));
}

bool is_unchanged_since(const std::string& file, const struct stat& lines) {
  struct stat status{};
  return ::stat(file.c_str(), &status) == 0 &&
         std::tie(status.st_ctim.tv_sec, status.st_ctim.tv_nsec) <=
             std::tie(lines.st_mtim.tv_sec, lines.st_mtim.tv_nsec);
}

}  // namespace

std::optional<Format1Run> Format1Run::read(const fs::path& file) {
  Format1Run run;
  std::ifstream text(file, std::ios::binary);
  for (std::string line; std::getline(text, line);) {
    if (run.lines_.empty() && !line.starts_with("model ")) break;
    if (line.starts_with(kWorkingFolder)) {
      run.working_folder_ = source_path(line.substr(kWorkingFolder.size()));
      return run;
    }
    run.lines_.emplace_back(trim(line));
  }
  return std::nullopt;
}

std::optional<std::string> Format1Run::difference(const RunSettings& settings,
                                                  bool results_only) const {
  std::vector<const Setting*> unused;
  unused.reserve(settings.size());
  for (const Setting& setting : settings) unused.push_back(&setting);
  for (const std::string& line : lines_) {
    const auto next = std::ranges::find_if(unused, [&](const Setting* setting) {
      return (line + ' ').starts_with(setting->name + ' ');
    });
    if (next == unused.end()) return describe_change(line, "");
    if (const std::string now = line_for(**next);
        now != line && ((*next)->changes_results || !results_only)) {
      return describe_change(line, now);
    }
    unused.erase(next);
  }
  const auto added = std::ranges::find_first_of(unused, kAdditions, {}, &Setting::name);
  if (added != unused.end()) return describe_change("", line_for(**added));
  return std::nullopt;
}

bool Format1Run::is_comparable(const RunSettings& settings) const {
  // Its sources are relative to that folder. If it is gone, the project has moved here.
  if (is_taken(working_folder_) && !is_same_file(working_folder_, ".")) return false;
  return std::ranges::all_of(settings, [](const Setting& setting) {
    if (setting.name == "--keep-fp32" || setting.name == "--disable") return setting.given.empty();
    if (setting.name == "--boxes") return setting.given != "-";
    if (setting.name != "model") return true;
    // How ONNX encodes the key that names a file of external weights.
    const std::optional<std::string> model = content_of(setting.given);
    return model && model->find("\n\blocation") == std::string::npos;
  });
}

std::string Format1Run::index_of(const fs::path& lines, bool complete, const RunSettings& settings,
                                 Locator& locator) const {
  using Kind = IndexRecord::Kind;
  if (!is_comparable(settings)) return "";
  struct stat status{};
  std::ifstream file(lines, std::ios::binary);
  if (!file || ::stat(lines.c_str(), &status) != 0) fail_io(lines, "open");

  std::string index;
  std::size_t inputs = 0;
  std::optional<std::string> video;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    const std::optional<LineHead> head = head_of(line);
    if (!head) return index;
    // The later frames of a video, and the error that may end it, belong to its first line.
    if (video != head->source || head->rest.starts_with(R"(,"frame":0,)")) {
      if (video) index += IndexRecord{Kind::end, inputs - 1}.encode();
      const std::string source = source_path(head->source);
      Origin origin = locator.origin_of(source);
      if (!is_unchanged_since(source, status)) origin.stamp = 0;
      index += IndexRecord{.kind = Kind::input, .input = inputs++, .origin = origin}.encode();
    }
    // The format does not say whose fault a failure was.
    const Kind kind = head->failed && !head->is_frame ? Kind::retry : Kind::line;
    index += IndexRecord{kind, inputs - 1, digest_of(line)}.encode();
    video = head->is_frame ? std::optional<std::string>(head->source) : std::nullopt;
  }
  if (file.bad()) fail_io(lines, "read");
  if (video && complete) index += IndexRecord{Kind::end, inputs - 1}.encode();
  return index;
}

}  // namespace foveal::results
