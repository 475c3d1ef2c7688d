#include "job_writer.h"

#include <cctype>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "media/codecs.h"

namespace foveal::cli {
namespace {

namespace fs = std::filesystem;
using pipeline::Item;

constexpr std::size_t kFlushBytes = 1 << 16;
/// For a video whose header has no rate, or cannot be read twice.
constexpr double kUsualFrameRate = 25;

std::string stem_of(const Item& item) { return fs::path(item.name).replace_extension(); }

bool is_drawn_as_png(const Item& item) {
  std::string extension = fs::path(item.name).extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(std::uint8_t(letter)));
  return extension == ".png" || extension == ".bmp" || extension.starts_with(".tif");
}

}  // namespace

JobWriter::JobWriter(const StreamFlags& flags, const Job& job) : flags_(flags), job_(job) {
  if (flags.output.empty()) return;
  folder_.emplace(flags.output);
  journal_.emplace(flags.output, job.name,
                   job.settings + setting("--draw", flags.draw ? "on" : "off"), flags.resume);
}

void JobWriter::draw(Item& item) const {
  item.image = media::draw(item.image, job_.annotations(item));
  if (item.frame) return;
  item.picture =
      is_drawn_as_png(item) ? media::encode_png(item.image) : media::encode_jpeg(item.image);
  item.image = {};
}

std::optional<std::int64_t> JobWriter::select(const pipeline::Input& input) {
  if (!folder_ || !journal_) return 0;
  if (folder_->holds(input.path)) {
    ++own_results_;
    return std::nullopt;
  }
  const std::optional<std::int64_t> first_frame = journal_->remaining(input.path);
  if (!first_frame) ++resumed_;
  // An annotated video cannot be continued, so it is made again from its start.
  return first_frame && flags_.draw ? 0 : first_frame;
}

void JobWriter::write(const Item& item) {
  const bool in_video = item.source == video_source_ && item.frame != 0;
  if (!in_video || !item.frame) finish_video();
  video_source_ = item.frame ? item.source : "";
  if (item.frame && flags_.draw && item.error.empty()) write_frame(item);
  if (flags_.draw && journal_ && journal_->repeats_line(item)) return;

  if (job_.observe) job_.observe(item);
  std::string json;
  pipeline::open_json_line(json, item);
  if (item.error.empty()) {
    job_.members(item, json);
    write_files(item, json);
  } else {
    clear_progress();
    log(LogLevel::warning, "{}{}: {}", printable(item.source),
        item.frame ? fmt::format(", frame {}", *item.frame) : "", printable(item.error));
    if (folder_ && !item.frame && !in_video) folder_->remove_results(item.source);
  }
  lines_ += json;
  lines_ += "}\n";
  if (lines_.size() >= kFlushBytes) flush();
}

void JobWriter::write_files(const Item& item, std::string& json) {
  if (!folder_ || (!job_.side_file && item.picture.empty())) return;
  const std::string stem = stem_of(item) + (item.frame ? fmt::format("_{}", *item.frame) : "");
  std::vector<std::string> names;
  bool tagged = false;
  const auto write = [&](const std::string& start, const std::string& end, std::string_view bytes) {
    names.push_back(folder_->write(item.source, start, end, bytes));
    tagged = tagged || names.back() != start + end;
  };
  if (const auto& side = job_.side_file)
    write(side->folder + stem, side->suffix, side->content(item));
  if (!item.picture.empty()) write(stem, is_drawn_as_png(item) ? ".png" : ".jpg", item.picture);
  if (!tagged) return;

  for (const std::string& name : names) {
    json += &name == names.data() ? R"(,"files":[)" : ",";
    append_json_string(json, name);
  }
  json += ']';
  if (std::exchange(told_of_tags_, true)) return;
  clear_progress();
  log(LogLevel::info, R"(where a name is taken, results get a tag and the line lists "files": {})",
      printable(names.back()));
}

void JobWriter::write_frame(const Item& item) {
  if (!folder_) return;
  if (!video_) {
    const double rate =
        item.source == pipeline::kStandardInput ? 0 : media::video_info(item.source).frame_rate;
    video_.emplace(folder_->scratch_path(), item.width, item.height,
                   rate > 0 ? rate : kUsualFrameRate);
    video_stem_ = stem_of(item);
  }
  with_context((folder_->path() / (video_stem_ + ".mp4")).string(),
               [&] { video_->write(item.image); });
}

void JobWriter::finish_video() {
  if (!video_ || !folder_) return;
  with_context((folder_->path() / (video_stem_ + ".mp4")).string(), [&] { video_->finish(); });
  const std::string name = folder_->adopt(video_source_, video_stem_, ".mp4");
  video_.reset();
  clear_progress();
  log(LogLevel::info, "wrote {}", printable((folder_->path() / name).string()));
}

void JobWriter::abandon_video() {
  if (!video_ || !folder_) return;
  video_.reset();
  std::error_code ignored;
  fs::remove(folder_->scratch_path(), ignored);
}

void JobWriter::flush() {
  if (lines_.empty()) return;
  const std::string lines = std::exchange(lines_, {});
  if (journal_) journal_->append(lines);
  job_.print(lines);
}

void JobWriter::commit() {
  flush();
  finish_video();
  if (journal_) journal_->commit();
  if (job_.conclude) job_.conclude(journal_ ? journal_->path() : fs::path());
}

}  // namespace foveal::cli
