#pragma once

#include <cstddef>
#include <stop_token>
#include <string>

namespace foveal::pipeline {

/// The next piece of the standard input. Empty at its end, or at a stop.
std::string read_standard_input(const std::stop_token& stop);

/// What has arrived, up to about `size` bytes or a pause of the writer's. It stays to be read.
std::string peek_standard_input(std::size_t size);

/// Waits for enough to tell a list from an image or a video. It stays to be read.
std::string start_of_standard_input(const std::stop_token& stop);

}  // namespace foveal::pipeline
