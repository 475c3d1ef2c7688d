#include "formats/model_file.h"

#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "formats/engine_file.h"
#include "formats/foreign.h"
#include "formats/hub/hub.h"

namespace foveal {

std::filesystem::path locate_model(const std::string& model) {
  if (model.empty()) fail("no model is named");
  return model.starts_with("hf:") ? fetch_from_hub(model) : std::filesystem::path(model);
}

ModelFile read_model_file(const std::filesystem::path& path) {
  // A foreign file is refused by its start, however large it is.
  const std::string start = read_start(path);
  refuse_foreign(start, path);
  const bool is_engine = start.starts_with(kEngineMagic);
  std::string bytes = read_file(path, is_engine ? kEngineFileBytes : limits::kModelBytes);
  if (bytes.empty()) fail("{}: the file is empty", path.string());
  if (bytes.starts_with(kEngineMagic)) {
    return with_context(path.string(), [&] { return parse_engine_file(bytes); });
  }
  return {std::move(bytes), path};
}

bool is_engine_file(const std::filesystem::path& path) {
  return read_start(path).starts_with(kEngineMagic);
}

void check_replaceable(const std::filesystem::path& path, std::string_view ours,
                       const std::function<bool(const std::filesystem::path&)>& is_ours) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return;
  if (fs::is_directory(path, ignored)) fail("{}: this is a folder; name a file", path.string());
  if (fs::is_regular_file(path, ignored) && (fs::is_empty(path, ignored) || is_ours(path))) return;
  fail("{}: this is not {}, so foveal will not replace it; choose another name, or remove it",
       path.string(), ours);
}

}  // namespace foveal
