#include "engine/notices.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "engine/signature.h"

namespace foveal {
namespace {

std::vector<Notice> idle_on_cpu(const Options& gave) {
  std::vector<std::string_view> names;
  LogLevel level = LogLevel::info;
  const auto note = [&](std::string_view name, bool is_given, bool holds_anyway = false) {
    if (is_given) names.push_back(name);
    if (is_given && !holds_anyway) level = LogLevel::warning;
  };
  note("--precision", gave.precision.has_value(), gave.precision == Precision::fp32);
  note("--effort", gave.effort.has_value(), gave.effort == Effort::quick);
  note("--strict", gave.strict);
  note("--keep-fp32", !gave.keep_fp32.empty());
  const auto is_for_gpu = [](const std::string& name) {
    return name != "rebatch" && name != "all";
  };
  note("--disable (but for rebatch)", std::ranges::any_of(gave.disable, is_for_gpu), true);
  note("--workspace", gave.workspace_limit.has_value());
  note("--memory-limit", gave.memory_limit.has_value());
  note("--no-memory-pool", !gave.memory_pool);
  note("the allocator", gave.allocator != nullptr);
  note("--cache-dir", !gave.cache_dir.empty(), true);
  note("--frozen", gave.frozen, true);
  if (names.empty()) return {};
  return {{level, fmt::format("{} {} no effect on the CPU", fmt::join(names, ", "),
                              names.size() == 1 ? "has" : "have")}};
}

}  // namespace

void log_once(LogLevel level, const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> said;
  const std::scoped_lock lock(mutex);
  if (level >= log_level() && said.insert(message).second) write_log(level, message);
}

std::vector<Notice> idle_options(const Options& gave, const Options& settled,
                                 const Signature& signature) {
  std::vector<Notice> notices;
  if (!settled.device.is_cuda()) notices = idle_on_cpu(gave);
  if (settled.device.is_cuda() && settled.precision == Precision::fp32 && !gave.keep_fp32.empty()) {
    notices.push_back({LogLevel::info, "--keep-fp32 changes no precision in an fp32 engine"});
  }
  if (const std::int64_t fixed = signature.fixed_batch();
      fixed > 1 && gave.max_batch.value_or(fixed) != fixed) {
    notices.push_back(
        {LogLevel::info,
         fmt::format("the model fixes its batch at {}, so --max-batch has no effect", fixed)});
  }
  if (gave.allocator != nullptr && !gave.memory_pool) {
    notices.push_back({LogLevel::info, "memory_pool has no effect beside an allocator"});
  }
  return notices;
}

}  // namespace foveal
