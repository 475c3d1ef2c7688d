#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "tools/eval/class_names.h"

/// Which of the dataset's categories each of a model's classes is.
namespace foveal::eval {

/// What is known of the classes before any detection is seen.
struct ModelClasses {
  std::vector<std::string> labels;
  /// 0 if the outputs do not say.
  std::size_t count = 0;
  /// They are the category ids in a file of results.
  bool is_of_results = false;
};

struct ClassMatching {
  /// Completes "the classes are matched ...".
  std::string how;
  CategoryTable table;
  /// A name or the format says so. Otherwise it is a convention, which the detections must bear
  /// out.
  bool is_stated = false;
};

/// The matchings that fit, the likeliest first. Throws InvalidInput if there is none.
std::vector<ClassMatching> possible_matchings(const ModelClasses& model, const Dataset& dataset,
                                              const std::vector<ClassChoice>& only);

/// The one that is borne out by the confident detections that lie on a truth, as `kind` compares
/// them. Throws InvalidInput if none is.
ClassMatching choose_matching(std::vector<ClassMatching> possible, const ModelClasses& model,
                              const Dataset& dataset, std::span<const Object> found, Kind kind);

/// For each category, whether it is among `only`. All are if `only` is empty.
std::vector<bool> wanted_categories(const Dataset& dataset, const CategoryTable& table,
                                    const std::vector<ClassChoice>& only);

/// The names of the wanted categories that have truths but no class.
std::vector<std::string> unmatched_categories(const Dataset& dataset, const CategoryTable& table,
                                              std::vector<bool> wanted);

}  // namespace foveal::eval
