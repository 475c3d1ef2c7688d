#pragma once

#include <span>
#include <vector>

#include "backends/backend.h"
#include "foveal/image.h"
#include "vision/image_math.h"

namespace foveal {

/// Throws InvalidInput for an image with no pixels, too many, or rows that overlap.
void check_image(const Image& image);

/// A row with the pixels of `image` (which it checks) and nothing else set. Pixels that are on
/// `device` stay where they are. Others are copied there by `executor`, into memory that is added
/// to `copies`, which must live until the run is queued.
vision::ImageRow stage_image(const Image& image, Device device, Executor& executor,
                             std::vector<Tensor>& copies);

/// The image that stage_image() has just returned `row` for, where its pixels now are.
Image staged_image(Image image, const vision::ImageRow& row, std::span<const Tensor> copies);

/// Waits for the executor, and returns the outputs of its run on the host.
std::vector<Tensor> bring_to_host(Executor& executor, std::vector<Tensor> outputs);

/// An image table over `rows`, which it does not copy.
Tensor table_over(std::span<const vision::ImageRow> rows);

}  // namespace foveal
