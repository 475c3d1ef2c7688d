#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/plan.h"

namespace foveal::cli {

using Rows = std::vector<std::vector<std::string>>;

/// Indented columns, aligned left up to `first_number` and right from there.
std::string table(Rows rows, std::size_t first_number = SIZE_MAX);

/// A table under a title. Empty if there are no rows.
std::string section(std::string_view title, const Rows& rows);

/// With each step's precision and its reason. `timed` adds each step's time and rates.
std::string steps_table(const PlanReport& plan, bool timed);

}  // namespace foveal::cli
