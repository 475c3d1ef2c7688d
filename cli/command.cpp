#include "command.h"

#include <unistd.h>

#include <cstdio>
#include <sstream>

#include "foveal/unstable/fail.h"
#include "foveal/unstable/option_table.h"

namespace foveal::cli {
namespace {

using Text = const std::string&;

/// `flag` is an index into the option's flags.
void set_option(Options& options, const OptionInfo& option, std::size_t flag, Text text) {
  option.visit(
      options, [&](bool& on) { on = !(Options{}.*std::get<bool Options::*>(option.member)); },
      [&](std::optional<std::int64_t>& number) { number = parse_number<std::int64_t>(text); },
      [&](std::optional<std::size_t>& bytes) { bytes = parse_bytes(text); },
      [&]<NamedEnum T>(std::optional<T>& value) { value = parse_enum<T>(text, option.name); },
      [&](std::filesystem::path& path) { path = text; },
      [&](Device& device) {
        const bool is_index = !text.empty() && text.find_first_not_of("0123456789") == text.npos;
        device = Device::parse(is_index ? "cuda:" + text : text);
      },
      [&](NameList& names) {
        std::istringstream list(text);
        for (std::string name; std::getline(list, name, ',');) names.push_back(name);
      },
      [&](ShapeRanges& ranges) {
        constexpr std::array kBounds{&ShapeRange::min, &ShapeRange::opt, &ShapeRange::max};
        for (auto& [name, shape] : parse_shapes(text)) ranges[name].*kBounds[flag] = shape;
      });
}

}  // namespace

std::vector<CommandInfo>& commands() {
  static std::vector<CommandInfo> all;
  return all;
}

void print(std::string_view text) {
  static const bool terminal = ::isatty(STDOUT_FILENO) != 0;
  if (terminal) clear_progress();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail_io("standard output", "write");
  }
}

void Flags::engine_options(Options& options) {
  options.progress = show_progress;
  const std::string outer = heading_;
  heading("Engine");
  for (const OptionInfo& option : option_table()) {
    for (std::size_t i = 0; i < option.flags.size(); ++i) {
      const auto& [names, value_name, help] = option.flags[i];
      const auto set = [&options, &option, i](Text text) { set_option(options, option, i, text); };
      custom(names, value_name, help, set).repeats =
          std::holds_alternative<NameList Options::*>(option.member);
    }
  }
  heading(outer);
}

}  // namespace foveal::cli
