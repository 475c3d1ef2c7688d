#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/append_file.h"
#include "pipeline/results/file_kind.h"
#include "pipeline/results/file_record.h"
#include "pipeline/results/searched_folders.h"

namespace foveal::results {

/// A result's file: `stem`, a video's frame number, a tag if the name is taken, and `suffix`.
struct FileName {
  std::string stem;
  std::string suffix;
  std::optional<std::int64_t> frame;

  std::string text(std::optional<std::uint64_t> tag = {}) const;
};

/// The files of one input, for as long as its results are being written.
struct Claim {
  /// What becomes of an earlier file that differs from the new one.
  enum class Earlier : std::uint8_t {
    /// It is replaced, or moved aside if it is unverified or from a pipe.
    usual,
    /// It is moved aside, since it has results that this run could not make.
    kept,
    /// The new one includes it, so nothing is lost even if it is from a pipe.
    included,
  };

  Origin origin;
  /// Where the input was when the record was written, if it has moved.
  std::optional<std::uint64_t> former_place;
  Earlier earlier = Earlier::usual;
  /// Whether a name alone may tie an unverified file to this input.
  bool by_name = true;
  /// The kinds of which this run writes all the input's files, so that any others are stale.
  std::vector<FileKind> renewed;

  /// The rest is OutputFolder's.
  std::uint64_t tag = 0;
  std::vector<FileEntries::value_type*> files;
  std::optional<bool> tags_frames;

  /// Whether this earlier file is to be moved aside rather than replaced or removed.
  bool must_keep(const FileEntry& entry) const;
};

/// A folder of results, with a record of each file's content and input. It replaces or removes a
/// file only if the content is the recorded one, and only for a new result of the same input.
/// holds() and lacks_files() are for any thread, and the rest for one.
class OutputFolder {
 public:
  /// Changes nothing until open(). `settings` is the digest of what this run's results depend on.
  OutputFolder(std::filesystem::path record, std::string job, std::uint64_t settings);

  const std::filesystem::path& path() const { return path_; }
  bool has_earlier_files() const { return !earlier_.empty(); }

  /// Before open(): takes the files of a record of format 1 for this job's.
  void inherit_unverified(bool same_settings);
  /// Before open(): enters a file of the whole run that a record of format 1 left out.
  void inherit_summary(const FileName& name);

  /// Call it before the first change. Removes what a killed run left in the subfolders.
  /// Returns the record.
  AppendFile& open();
  /// Notes that no file is on its way.
  void close();

  Claim claim(Origin origin, std::optional<std::uint64_t> former_place = {});
  /// For a file that is made from the whole run's lines, whose digest is `lines`.
  Claim claim_summary(const FileName& name, std::uint64_t lines);

  /// Both put a result in place atomically, and return the name that it got.
  std::string write(Claim& claim, const FileName& name, std::string_view bytes);
  std::string adopt(Claim& claim, const FileName& name, const std::filesystem::path& finished);
  /// The name that it would get now.
  std::string name_for(Claim& claim, const FileName& name) { return choose(claim, name).name; }

  /// Call it after an input's last file. Takes away those from other content or other settings.
  void remove_stale(Claim& claim);
  /// Call it after the last input, with the kinds that this run writes. The files of an input
  /// that was moved or renamed are removed once they have a new version or are from other settings.
  /// Those of an input that was deleted are moved aside if they are from other settings.
  void remove_orphans(const SearchedFolders& searched, std::span<const FileKind> kinds);
  /// Takes away all of the input's earlier files.
  void remove_all(Claim& claim);
  /// Moves `file` to a free name that is `name` with ".earlier" after it.
  void put_aside(const std::filesystem::path& file, const std::string& name);

  /// Whether this path from the folder names a result that nobody has changed.
  bool holds(const std::string& name);
  /// Whether a file that an earlier run wrote for this input, of one of these kinds, is gone.
  bool lacks_files(const Claim& claim, std::span<const FileKind> kinds) const;

  /// How many files this run moved aside, and the new name of the last.
  const std::string& last_aside() const { return last_aside_; }
  std::size_t moved_aside() const { return moved_aside_; }

 private:
  /// A name, and who has it.
  struct Slot {
    enum class Holder : std::uint8_t { nobody, same_input, other_input, user };

    std::string name;
    Holder holder = Holder::nobody;
    /// For the same input: the file's digest, and its entry if an earlier run wrote it.
    std::uint64_t content = 0;
    const FileEntry* entry = nullptr;

    bool usable() const { return holder == Holder::nobody || holder == Holder::same_input; }
  };
  /// What this run has done with a name.
  struct Written {
    std::uint64_t place = 0;
    std::uint64_t content = 0;
  };

  void index(FileEntries::value_type& file);
  void collect(Claim& claim, std::uint64_t key);
  bool owns(const Claim& claim, const FileEntry& entry) const;
  bool may_inherit(const Claim& claim, const FileEntry& entry) const;
  std::optional<Written> written(const std::string& name);
  Slot inspect(Claim& claim, std::string name);
  Slot choose(Claim& claim, const FileName& name);
  template <class Put>
  std::string place(Claim& claim, const FileName& name, std::uint64_t content, const Put& put);
  void take_away(const Claim& claim, const std::string& name, const FileEntry& entry);
  void enter(const std::string& name, const FileEntry& entry);

  std::filesystem::path record_path_;
  std::filesystem::path path_;
  std::string job_;
  std::uint64_t settings_;
  std::optional<AppendFile> record_;

  /// The record as this run found it, and its files by their input's place and its path's digest.
  FileEntries earlier_;
  std::unordered_multimap<std::uint64_t, FileEntries::value_type*> by_input_;

  std::mutex mutex_;
  /// By the digest of the name, which keeps a long run small.
  std::unordered_map<std::uint64_t, Written> written_;
  /// Inputs whose content is new at their place, by its digest alone and with their file name.
  std::unordered_set<std::uint64_t> newcomers_;
  std::filesystem::path last_created_;
  std::string last_aside_;
  std::size_t moved_aside_ = 0;
};

}  // namespace foveal::results
