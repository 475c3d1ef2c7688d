#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "backends/backend.h"
#include "formats/model_file.h"

namespace foveal {

/// Where tuning is kept when the options name no folder. Empty if the environment names none.
std::filesystem::path default_cache_dir();

/// One model's tuning, over a folder that all models and processes share, with a checksummed file
/// for each entry. Trouble with the folder costs time, and never fails a call.
class TuningCache : public TuningStore {
 public:
  /// `loaded` comes from an engine file. An empty `cache_dir` keeps everything in memory.
  TuningCache(const std::filesystem::path& cache_dir, const std::string& fingerprint,
              Tuning loaded);

  std::optional<std::string> find(const std::string& key) override;
  void put(const std::string& key, const std::string& value) override;
  std::shared_ptr<void> take_turn_to_time() override;

  /// Everything that was loaded, found or put.
  Tuning entries() const;

  /// Waits until no other process builds `key`, and keeps them waiting while the result lives.
  std::shared_ptr<void> lock_build(const std::string& key) const;

 private:
  std::shared_ptr<void> lock_file(const std::string& name, std::string_view holder) const;
  std::filesystem::path path_of(const std::string& key) const;

  std::filesystem::path folder_;
  std::size_t limit_;
  mutable std::mutex mutex_;
  Tuning entries_;
  /// Bytes written since the folder's size was last checked.
  std::size_t unchecked_;
  bool warned_ = false;
};

}  // namespace foveal
