#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace foveal::results {

/// One thing that a run's output depends on.
struct Setting {
  std::string name;
  /// As the user gave it, for messages.
  std::string given;
  /// What that came to, such as a file's content or a default. This is what is compared.
  std::string value;
  /// False if it only chooses the files that results are written to.
  bool changes_results = true;
  /// What an earlier version may have recorded in place of `value`.
  std::vector<std::string> former_values{};
};

using RunSettings = std::vector<Setting>;

/// Of the settings that change results.
std::uint64_t results_digest(const RunSettings& settings);

/// A line of text for each, with the value as its digest.
std::string encode_settings(const RunSettings& settings);

/// The first difference from what encode_settings() gave for an earlier run, as a message.
std::optional<std::string> difference(const std::string& earlier, const RunSettings& settings);

/// The message for a setting that was given in another way. It is empty for a run that lacks it.
std::string describe_change(std::string_view earlier, std::string_view now);

}  // namespace foveal::results
