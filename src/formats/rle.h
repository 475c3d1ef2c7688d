#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

/// COCO's run-length encoding (RLE) of a mask.
namespace foveal {

/// The lengths of the runs of zeros and ones, in turn and zeros first, down each column.
using Runs = std::vector<std::uint32_t>;

/// COCO's compressed `counts`.
std::string compress_runs(std::span<const std::uint32_t> runs);
/// The reverse. Throws InvalidInput if the text is damaged.
Runs expand_runs(std::string_view counts);

/// Throws InvalidInput unless the runs cover exactly so many pixels.
void check_runs(std::span<const std::uint32_t> runs, std::int64_t pixels);

}  // namespace foveal
