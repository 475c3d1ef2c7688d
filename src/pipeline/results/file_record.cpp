#include "pipeline/results/file_record.h"

#include <fmt/compile.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "core/file.h"
#include "core/hash.h"

namespace foveal::results {
namespace {

namespace fs = std::filesystem;
using Kind = FileEntry::Kind;

/// False for text that a kill cut short.
bool read_name(std::istream& record, std::string& text) {
  return std::getline(record, text, '\0') && !record.eof();
}

FileEntries read_format_1(std::istream& record) {
  FileEntries entries;
  FileEntry entry{.kind = Kind::unverified};
  for (std::string name;
       record >> entry.origin.place >> entry.content && read_name(record.ignore(), name);) {
    entry.tag = entry.origin.place & kTagMask;
    if (stays_inside(name)) entries[name] = entry;
  }
  return entries;
}

FileEntries read_format_2(std::istream& record, const fs::path& folder) {
  FileEntries entries;
  std::string last_name;
  std::optional<FileEntry> replaced;
  FileEntry entry;
  char kind = 0;
  record >> std::hex;
  for (std::string name; record >> kind >> entry.job >> entry.content >> entry.settings >>
                             entry.tag >> entry.origin.digest >> entry.origin.place &&
                         read_name(record.ignore(), entry.origin.path) &&
                         read_name(record, name);) {
    if (!stays_inside(name)) continue;
    entry.kind = static_cast<Kind>(kind);
    auto before = entries.extract(name);
    replaced = before ? std::optional(std::move(before.mapped())) : std::nullopt;
    if (entry.kind != Kind::removed) entries.emplace(name, entry);
    last_name = name;
  }
  // An entry is written before its file, so a run may have stopped between the two.
  if (replaced && entry.kind != Kind::removed && entries.contains(last_name) &&
      !entries[last_name].verify(folder / last_name)) {
    entries[last_name] = *replaced;
  }
  return entries;
}

}  // namespace

std::optional<std::uint64_t> FileEntry::verify(const fs::path& file) const {
  struct stat status{};
  if (::lstat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  if (kind == Kind::unverified) {
    return std::cmp_equal(status.st_size, content) ? file_digest(file) : std::nullopt;
  }
  return file_digest(file) == content ? std::optional(content) : std::nullopt;
}

std::string encode_entry(std::string_view name, const FileEntry& entry) {
  return fmt::format(FMT_COMPILE("{} {} {:x} {:x} {:x} {:x} {:x} {}{}{}{}"),
                     static_cast<char>(entry.kind), entry.job, entry.content, entry.settings,
                     entry.tag, entry.origin.digest, entry.origin.place, entry.origin.path, '\0',
                     name, '\0');
}

FileEntries read_record(const fs::path& path) {
  if (!is_taken(path)) return {};
  std::ifstream record(path, std::ios::binary);
  if (!record) fail_io(path, "open");
  FileEntries entries;
  if (std::string header; read_name(record, header) && header + '\0' == kRecordHeader) {
    entries = read_format_2(record, path.parent_path());
  } else if (!record.bad()) {
    record.clear();
    entries = read_format_1(record.seekg(0));
  }
  if (record.bad()) fail_io(path, "read");
  return entries;
}

bool stays_inside(const fs::path& name) {
  return name.is_relative() && std::find(name.begin(), name.end(), "..") == name.end();
}

}  // namespace foveal::results
