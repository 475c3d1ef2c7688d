#include "foveal/unstable/npy_files.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <set>

#include "core/convert.h"
#include "core/error.h"
#include "core/file.h"
#include "core/log.h"
#include "engine/signature.h"
#include "formats/npy.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;

/// An output's name comes from the model, so it may hold anything.
std::string file_stem(const std::string& name) {
  std::string stem = name.substr(0, 100);
  std::ranges::replace_if(
      stem, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '.'; }, '_');
  return stem.empty() || stem[0] == '.' ? "_" + stem : stem;
}

/// NumPy ends the dictionary in a header with ", }". Ending it without the comma marks a file as
/// write_output()'s, and saving it again from NumPy takes the mark away.
constexpr std::string_view kNumpyEnd = "), }";
constexpr std::string_view kOwnEnd = ")}  ";

bool is_own_output(const fs::path& path) {
  if (!is_file(path)) return false;
  std::string header(1024, '\0');
  std::ifstream(path, std::ios::binary).read(header.data(), std::ssize(header));
  return header.starts_with("\x93NUMPY") && header.find(kOwnEnd) == header.find('}', 10) - 1;
}

void put_aside(const fs::path& path) {
  const std::string aside = earlier_name("", path);
  move_file(path, aside);
  log(LogLevel::warning, "{} was not written by this command, and is now {}", path.string(), aside);
}

}  // namespace

TensorMap read_inputs(const Engine& engine, const std::vector<std::string>& arguments,
                      const TensorMap& tensors) {
  TensorMap inputs;
  const auto add = [&](const std::string& given, const auto& read) {
    const std::string& name = engine.inputs()[input_index(engine.inputs(), given)].name;
    if (!inputs.emplace(name, read()).second) fail("input \"{}\" is given twice", name);
  };
  for (const auto& entry : tensors) {
    add(entry.first, [&] { return copy_to(entry.second, Device::cpu()); });
  }
  std::vector<std::string> bare;
  for (const std::string& argument : arguments) {
    std::error_code ignored;
    const std::size_t equals = argument.find('=');
    if (equals == std::string::npos || fs::exists(argument, ignored)) {
      bare.push_back(argument);
    } else {
      add(argument.substr(0, equals), [&] { return read_npy(argument.substr(equals + 1)); });
    }
  }
  for (const std::string& file : bare) {
    const auto open = std::ranges::find_if(
        engine.inputs(), [&](const TensorInfo& input) { return !inputs.contains(input.name); });
    if (open == engine.inputs().end()) {
      fail("{} files are given, but the model has {} input(s)", arguments.size(), inputs.size());
    }
    inputs.emplace(open->name, read_npy(file));
  }
  return inputs;
}

std::vector<fs::path> output_paths(const Engine& engine, const fs::path& folder,
                                   const std::vector<std::string>& arguments) {
  std::error_code error;
  create_folder(folder);
  std::vector<fs::path> paths;
  std::set<std::string> taken;
  for (const TensorInfo& output : engine.outputs()) {
    std::string stem = file_stem(output.name);
    while (!taken.insert(stem).second) stem += fmt::format("-{}", paths.size());
    const fs::path& path = paths.emplace_back(folder / (stem + ".npy"));
    if (fs::is_directory(path, error)) fail("{}: this is a folder", path.string());
    for (const std::string& input : arguments) {
      if (is_same_file(path, input) || is_same_file(path, input.substr(input.find('=') + 1))) {
        fail("{}: output \"{}\" would replace this input", path.string(), output.name);
      }
    }
  }
  return paths;
}

void write_output(const fs::path& path, const Tensor& tensor) {
  const Tensor plain = tensor.dtype() == DType::bf16 ? convert(tensor, DType::f32) : tensor;
  std::string header = npy_header(plain.dtype(), plain.shape());
  header.replace(header.rfind(kNumpyEnd), kNumpyEnd.size(), kOwnEnd);
  AtomicFile file(path);
  file.write(header);
  file.write({static_cast<const char*>(plain.data()), plain.bytes()});
  std::error_code ignored;
  if (fs::exists(path, ignored) && !is_own_output(path)) put_aside(path);
  file.commit();
}

}  // namespace foveal
