#include "job_settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "core/file.h"
#include "core/hash.h"
#include "core/limits.h"
#include "engine/model.h"
#include "formats/syntax.h"
#include "graph/digest.h"

namespace foveal::cli {
namespace {

std::string as_set(const std::vector<std::string>& names) {
  return fmt::to_string(fmt::join(std::set(names.begin(), names.end()), ","));
}

/// Without the batch axis.
std::string sizes_of(const Options& options) {
  std::string text;
  for (const auto& [name, range] : options.shapes) {
    text += text.empty() ? name : ',' + name;
    for (const Shape& shape : {range.min, range.opt, range.max}) {
      const auto second = std::next(shape.begin(), shape.empty() ? 0 : 1);
      text += fmt::format(":{}", fmt::join(second, shape.end(), "x"));
    }
  }
  return text;
}

}  // namespace

results::RunSettings model_settings(const Engine& engine, const Options& given) {
  const std::shared_ptr<Model> model = model_of(engine);
  const Options& settled = model->options();
  const auto precision = [](const Options& options) {
    return std::string(options.precision ? name_of(*options.precision) : "");
  };
  const std::string device = engine.device().is_cuda() ? "cuda" : "cpu";
  return {{"model", model->name(), digest_of(model->graph())},
          {"--device", device, device},
          {"--precision", precision(given), precision(settled)},
          {"--keep-fp32", as_set(settled.keep_fp32), as_set(settled.keep_fp32)},
          {"--disable", as_set(settled.disable), as_set(settled.disable)},
          {"input sizes", sizes_of(settled), sizes_of(settled)}};
}

std::string fingerprint(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return path;
  return content_hash(read_file(path, limits::kTensorBytes));
}

}  // namespace foveal::cli
