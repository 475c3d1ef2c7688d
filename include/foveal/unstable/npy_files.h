#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "foveal/engine.h"

#pragma GCC visibility push(default)

/// A model's inputs and outputs as .npy files.
namespace foveal {

/// Reads "NAME=FILE.npy" arguments, and adds `tensors`, all on the host. A bare file goes to the
/// first input that has no value yet.
TensorMap read_inputs(const Engine& engine, const std::vector<std::string>& arguments,
                      const TensorMap& tensors = {});

/// Creates `folder`, and names a file there for each output. Throws if one would replace a file
/// that the arguments of read_inputs() name.
std::vector<std::filesystem::path> output_paths(const Engine& engine,
                                                const std::filesystem::path& folder,
                                                const std::vector<std::string>& arguments);

/// Replaces a file that this function wrote, and moves any other aside.
void write_output(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace foveal

#pragma GCC visibility pop
