#pragma once

#include <fmt/format.h>

#include <optional>
#include <string>

#include "foveal/engine.h"
#include "foveal/predictor.h"
#include "pipeline/results/run_settings.h"

/// The parts of Task::settings that the tasks share.
namespace foveal::pipeline {

/// An opened model, and the options that decide what it computes. Those that only choose among
/// kernels or limit memory are left out, so a run that ran out of memory can resume with less.
results::RunSettings model_settings(const Engine& engine, const Options& given);

/// What the predictor's recipe does, whatever it is called.
std::string rules_of(const Predictor& predictor);

/// Appends --recipe, and --imgsz if that is given.
void add_recipe_settings(results::RunSettings& settings, const Predictor& predictor);

/// For a file, a hash of its content. Anything else stands for itself.
std::string fingerprint(const std::string& path);

/// An option as the user gave it, or empty.
template <class T>
std::string given_text(const std::optional<T>& value) {
  return value ? fmt::to_string(*value) : "";
}

}  // namespace foveal::pipeline
