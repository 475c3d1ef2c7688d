#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "tasks/reading/reading.h"
#include "tasks/recipe.h"

/// From a reading to a recipe. `stated` holds the keys of the user's file, as Settings::paths().
namespace foveal::reading {

/// Throws InvalidInput with the reading's refusal, or with the open keys that are not stated.
void require_settled(const Reading& reading, std::span<const std::string> stated);

/// The family's recipe with the reading's facts, and their origins.
Recipe to_recipe(const Reading& reading, std::span<const std::string> stated);

/// What to do with a key that the user did not state, and that the graph disproves.
enum class OnConflict : std::uint8_t {
  refuse,   ///< It is a built-in recipe's, which the user named.
  correct,  ///< It is only a default.
};

/// Gives a recipe that the user chose what it leaves out, such as its class count and masks.
void complete_recipe(Recipe& recipe, const Reading& reading, OnConflict on_conflict);

/// TOML that loads back as this recipe, with each value marked as known, stated or assumed.
std::string annotated_toml(const Recipe& recipe);

}  // namespace foveal::reading
