#pragma once

#include "engine/router.h"

namespace foveal {

/// Engine::run(): checks the named inputs and the options against the model, runs it, and names
/// the results. Without a `context`, it borrows one from the router's pool.
TensorMap run_by_name(Router& router, ExecutionContext* context, const TensorMap& inputs,
                      const RunOptions& options);

}  // namespace foveal
