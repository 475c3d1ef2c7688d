#include <algorithm>
#include <cctype>
#include <fstream>
#include <set>

#include "core/convert.h"
#include "core/error.h"
#include "core/file.h"
#include "core/log.h"
#include "core/shape.h"
#include "core/text.h"
#include "engine_flags.h"
#include "formats/npy.h"

namespace foveal::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kShownValues = 6;

/// An output's name comes from the model, so it may hold anything.
std::string file_stem(const std::string& name) {
  std::string stem = name.substr(0, 100);
  std::ranges::replace_if(
      stem, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '.'; }, '_');
  return stem.empty() || stem[0] == '.' ? "_" + stem : stem;
}

std::string first_values(const Tensor& tensor) {
  const auto size = static_cast<std::int64_t>(tensor.size());
  const auto values =
      to_vector<double>(tensor.reshaped({size}).rows(0, std::min(size, kShownValues)));
  return fmt::format("{:.6g}{}", fmt::join(values, " "), size > kShownValues ? " ..." : "");
}

/// NumPy ends the dictionary in a header with ", }". Ending it without the comma marks a file as
/// this command's, and saving it again from NumPy takes the mark away.
constexpr std::string_view kNumpyEnd = "), }";
constexpr std::string_view kOwnEnd = ")}  ";

bool is_own_output(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return false;
  std::string header(1024, '\0');
  std::ifstream(path, std::ios::binary).read(header.data(), std::ssize(header));
  return header.starts_with("\x93NUMPY") && header.find(kOwnEnd) == header.find('}', 10) - 1;
}

void put_aside(const fs::path& path) {
  std::error_code error;
  fs::path aside = path.string() + ".earlier";
  for (int number = 2; fs::exists(fs::symlink_status(aside, error)); ++number) {
    aside = fmt::format("{}.earlier-{}", path.string(), number);
  }
  fs::rename(path, aside, error);
  if (error) fail<IoError>("{}: cannot move aside: {}", path.string(), error.message());
  log(LogLevel::warning, "{} was not written by this command, and is now {}", path.string(),
      aside.string());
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

class Run : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("MODEL", model_, "An ONNX file, an engine file or hf:owner/repo/file.onnx");
    flags.positional("INPUT", inputs_, "NAME=FILE.npy, or FILE.npy in the model's order");
    flags.option("-o,--output", "DIR", folder_, "Write each output there as NAME.npy");
    flags.engine_options(options_);
  }

  int run() override {
    const Engine engine(model_, options_);
    const TensorMap inputs = read_inputs(engine, inputs_);
    const std::vector<fs::path> paths = output_paths(engine);
    const TensorMap outputs = engine.run(inputs);
    for (std::size_t i = 0; i < engine.outputs().size(); ++i) {
      const std::string& name = engine.outputs()[i].name;
      const Tensor& output = outputs.at(name);
      if (!paths.empty()) write_output(paths[i], output);
      print(fmt::format("{}\t{}\t{}\t{}\n", printable(name), name_of(output.dtype()),
                        shape_text(output.shape()),
                        paths.empty() ? first_values(output) : printable(paths[i].string())));
    }
    return kAllDone;
  }

 private:
  std::vector<fs::path> output_paths(const Engine& engine) const {
    if (folder_.empty()) return {};
    std::error_code error;
    fs::create_directories(folder_, error);
    if (error) fail<IoError>("{}: cannot create: {}", folder_.string(), error.message());
    std::vector<fs::path> paths;
    std::set<std::string> taken;
    for (const TensorInfo& output : engine.outputs()) {
      std::string stem = file_stem(output.name);
      while (!taken.insert(stem).second) stem += fmt::format("-{}", paths.size());
      const fs::path& path = paths.emplace_back(folder_ / (stem + ".npy"));
      if (fs::is_directory(path, error)) fail("{}: this is a folder", path.string());
      for (const std::string& input : inputs_) {
        if (fs::equivalent(path, input, error) ||
            fs::equivalent(path, input.substr(input.find('=') + 1), error)) {
          fail("{}: output \"{}\" would replace this input", path.string(), output.name);
        }
      }
    }
    return paths;
  }

  std::string model_;
  std::vector<std::string> inputs_;
  fs::path folder_;
  Options options_;
};

const RegisterCommand<Run> kRun("run", "Run a model on .npy files");

}  // namespace
}  // namespace foveal::cli
