#include "command.h"

#include <unistd.h>

#include <cstdio>
#include <sstream>

#include "core/error.h"
#include "core/file.h"
#include "core/optimizations.h"

namespace foveal::cli {
namespace {

using Text = const std::string&;

auto append_list(std::vector<std::string>& target) {
  return [&target](Text text) {
    std::istringstream list(text);
    for (std::string item; std::getline(list, item, ',');) target.push_back(item);
  };
}

auto set_shapes(Options& options, Shape ShapeRange::* bound) {
  return [&options, bound](Text text) {
    for (auto& [name, shape] : parse_shapes(text)) options.shapes[name].*bound = std::move(shape);
  };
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
  custom("--device", "NAME", "auto (the default), cpu, cuda or cuda:N", [&](Text text) {
    const bool is_index = !text.empty() && text.find_first_not_of("0123456789") == text.npos;
    options.device = Device::parse(is_index ? "cuda:" + text : text);
  });
  custom("--precision", "NAME", "On a GPU: fp16 (the default), tf32 or fp32",
         [&](Text text) { options.precision = parse_precision(text); });
  custom("--effort", "NAME", "How long to tune: quick, normal (the default) or thorough",
         [&](Text text) { options.effort = parse_effort(text); });
  option("--max-batch", "N", options.max_batch, "The most rows in one pass; more are split");
  custom("--min-shapes,--minShapes", "S", "The smallest inputs, as images:1x3x320x320,...",
         set_shapes(options, &ShapeRange::min));
  custom("--opt-shapes,--optShapes", "S", "The inputs to tune for",
         set_shapes(options, &ShapeRange::opt));
  custom("--max-shapes,--maxShapes", "S", "The largest inputs",
         set_shapes(options, &ShapeRange::max));
  toggle("--strict", options.strict, "Refuse a model that would leave an operator on the CPU");
  custom("--keep-fp32", "LAYER,...", "Layers that stay in fp32", append_list(options.keep_fp32))
      .repeats = true;
  std::string names = "all";
  for (const std::string_view name : optimization_names()) names += fmt::format(", {}", name);
  custom("--disable", "NAME,...", "Optimizations to switch off: " + names,
         append_list(options.disable))
      .repeats = true;
  custom("--workspace", "SIZE", "The most scratch memory for one layer, such as 512M",
         [&](Text text) { options.workspace_limit = parse_bytes(text); });
  custom("--memory-limit", "SIZE", "The most GPU memory to hold, such as 2G",
         [&](Text text) { options.memory_limit = parse_bytes(text); });
  custom("--no-memory-pool", "", "Take every block of GPU memory from the driver",
         [&](Text) { options.memory_pool = false; });
  option("--cache-dir", "DIR", options.cache_dir, "Where tuning is kept (FOVEAL_CACHE_DIR)");
  toggle("--frozen", options.frozen, "Fail rather than compile or time a kernel");
  heading(outer);
}

}  // namespace foveal::cli
