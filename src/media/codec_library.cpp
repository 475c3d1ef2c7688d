#include "media/codec_library.h"

#include <filesystem>

namespace foveal::media {

Library open_codec_library(const std::string& name, const std::vector<std::string>& wheel_folders) {
  const std::size_t dot = name.find('.');
  for (const std::filesystem::path& folder : library_folders(wheel_folders)) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      std::string plain = entry->path().filename();
      if (plain.starts_with(name.substr(0, dot) + '-')) plain.erase(dot, plain.find('.') - dot);
      if (plain == name || plain.starts_with(name + '.')) return Library::open(entry->path());
    }
  }
  return Library::open(name);
}

}  // namespace foveal::media
