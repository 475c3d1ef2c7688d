#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/backend.h"

namespace foveal {

/// The few batch sizes worth tuning for, rising from `smallest` to `largest`.
std::vector<std::int64_t> tuned_sizes(std::int64_t smallest, std::int64_t preferred,
                                      std::int64_t largest);

/// The size of each pass that `rows` rows take; only the last is padded. With `pad`, each is one of
/// `sizes`; without, anything from the first of them to the last. No rows take one padded pass.
std::vector<std::int64_t> plan_passes(std::int64_t rows, std::span<const std::int64_t> sizes,
                                      bool pad);

/// Cuts the `batched` inputs into `passes`, hands every pass the others whole, and joins the
/// outputs' rows.
std::vector<Tensor> run_passes(Executor& executor, const RunRequest& request,
                               const std::vector<bool>& batched,
                               std::span<const std::int64_t> passes);

/// Memory for an output, from where the request asks.
Tensor allocate_output(Executor& executor, const RunRequest& request, std::size_t index,
                       DType dtype, Shape shape);

std::vector<Shape> shapes_of(std::span<const Tensor> tensors);

}  // namespace foveal
