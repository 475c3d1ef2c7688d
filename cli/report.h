#pragma once

#include <string>
#include <vector>

#include "backends/backend.h"
#include "formats/json.h"

namespace foveal::cli {

using Rows = std::vector<std::vector<std::string>>;

/// Indented columns, aligned left up to `first_number` and right from there.
std::string table(Rows rows, std::size_t first_number = SIZE_MAX);

/// `timed` adds what Executor::profile() measures.
Json steps_json(const PlanReport& plan, bool timed);
std::string steps_table(const PlanReport& plan, bool timed);

}  // namespace foveal::cli
