#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>

#include "foveal/engine.h"
#include "pipeline/results/run_settings.h"

/// The parts of Job::settings that the commands share.
namespace foveal::cli {

/// An opened model, and the options that decide what it computes. Those that only choose among
/// kernels or limit memory are left out, so a run that ran out of memory can resume with less.
results::RunSettings model_settings(const Engine& engine, const Options& given);

/// For a file, a hash of its content. Anything else stands for itself.
std::string fingerprint(const std::string& path);

/// An option as the user gave it, or empty.
template <class T>
std::string given_text(const std::optional<T>& value) {
  return value ? fmt::to_string(*value) : "";
}

}  // namespace foveal::cli
