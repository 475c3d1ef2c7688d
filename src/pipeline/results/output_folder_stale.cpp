// Which of an earlier run's files are out of date, and what becomes of them.

#include <algorithm>

#include "core/file.h"
#include "core/hash.h"
#include "pipeline/results/output_folder.h"

namespace foveal::results {
namespace {

namespace fs = std::filesystem;
using Kind = FileEntry::Kind;

bool is_one_of(std::string_view name, std::span<const FileKind> kinds) {
  return std::ranges::any_of(kinds, [&](const FileKind& kind) { return kind.includes(name); });
}

/// What stays the same when an input moves to another folder.
std::uint64_t content_and_name(const Origin& origin) {
  return origin.digest ^ origin.name_digest();
}

}  // namespace

void OutputFolder::remove_stale(Claim& claim) {
  bool content_is_new = true;
  for (const auto* file : claim.files) {
    const auto& [name, entry] = *file;
    if (entry.job != job_) continue;
    const bool same_content = entry.origin.digest == claim.origin.digest;
    content_is_new = content_is_new && !same_content;
    const bool outdated = entry.kind == Kind::unverified
                              ? is_one_of(name, claim.renewed)
                              : claim.origin.digest != 0 && !same_content;
    if (outdated || entry.settings != settings_) take_away(claim, name, entry);
  }
  if (content_is_new && has_earlier_files() && claim.origin.digest != 0 && !claim.origin.piped &&
      claim.earlier != Claim::Earlier::kept) {
    newcomers_.insert({claim.origin.digest, content_and_name(claim.origin)});
  }
}

void OutputFolder::remove_orphans(const SearchedFolders& searched,
                                  std::span<const FileKind> kinds) {
  const fs::path folder = real_folder(path_);
  for (const auto& [name, entry] : earlier_) {
    const Origin& origin = entry.origin;
    if (entry.claimed || entry.kind != Kind::result || entry.job != job_) continue;
    const bool has_twin = newcomers_.contains(origin.digest);
    if (entry.settings == settings_ && !(has_twin && is_one_of(name, kinds))) continue;
    const fs::path input = (folder / origin.path).lexically_normal();
    const bool moved = newcomers_.contains(content_and_name(origin));
    if (!(moved || searched.includes(input)) || is_taken(input)) continue;
    take_away({.earlier = has_twin ? Claim::Earlier::usual : Claim::Earlier::kept}, name, entry);
  }
}

void OutputFolder::remove_all(Claim& claim) {
  for (const auto* file : claim.files) take_away(claim, file->first, file->second);
}

/// Leaves a file that this run has written, or that the user has changed.
void OutputFolder::take_away(const Claim& claim, const std::string& name, const FileEntry& entry) {
  if (written(name) || !entry.verify(path_ / name)) return;
  if (claim.must_keep(entry)) {
    put_aside(path_ / name, name);
  } else {
    open();
    remove_file(path_ / name);
  }
  open().append(encode_entry(name, {.kind = Kind::removed}));
}

bool OutputFolder::lacks_files(const Claim& claim, std::span<const FileKind> kinds) const {
  for (const std::uint64_t key : {claim.origin.place, digest_of(claim.origin.path)}) {
    for (auto [file, end] = by_input_.equal_range(key); file != end; ++file) {
      const auto& [name, entry] = *file->second;
      if (owns(claim, entry) && is_one_of(name, kinds) && !is_taken(path_ / name)) return true;
    }
  }
  return false;
}

}  // namespace foveal::results
