#include "engine/model_file.h"

#include <algorithm>

#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "engine/engine_file.h"
#include "engine/foreign.h"
#include "engine/hub.h"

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
  return {std::move(bytes), path.has_parent_path() ? path.parent_path() : "."};
}

std::vector<std::string> external_files(std::string_view onnx) {
  // A StringStringEntryProto with the key "location", up to the length of its value.
  constexpr std::string_view kEntry = "\x0a\x08location\x12";
  std::vector<std::string> files;
  for (std::size_t at = onnx.find(kEntry); at != std::string_view::npos; at = onnx.find(kEntry, at)) {
    at += kEntry.size();
    if (onnx.size() - at < 2) break;
    std::size_t length = static_cast<unsigned char>(onnx[at++]);
    if (length >= 128) length += (static_cast<unsigned char>(onnx[at++]) - 1U) * std::size_t{128};
    files.emplace_back(onnx.substr(at, std::min<std::size_t>(length, 4096)));
  }
  std::ranges::sort(files);
  files.erase(std::unique(files.begin(), files.end()), files.end());
  return files;
}

}  // namespace foveal
