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

std::string_view decoder_name(Decoder decoder) {
  if (decoder == Decoder::automatic) return "auto";
  return decoder == Decoder::cpu ? "cpu" : "nvjpeg";
}

std::string stem_of(const Item& item) { return fs::path(item.name).replace_extension(); }

bool is_drawn_as_png(const Item& item) {
  std::string extension = fs::path(item.name).extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(std::uint8_t(letter)));
  return extension == ".png" || extension == ".bmp" || extension.starts_with(".tif");
}

results::StoreOptions store_options(const StreamFlags& flags, const Job& job) {
  results::StoreOptions options{.folder = flags.output,
                                .vectors = job.vectors,
                                .job = job.name,
                                .settings = job.settings,
                                .resume = flags.resume,
                                .summarize = job.summarize};
  const std::string decoder(decoder_name(flags.decoder));
  const std::string draw = flags.draw ? "on" : "off";
  options.settings.push_back({"--decoder", decoder, decoder});
  options.settings.push_back({"--draw", draw, draw, false});
  if (flags.draw) options.suffixes = {".jpg", ".png", ".mp4"};
  if (job.side_file) options.suffixes.push_back(job.side_file->suffix);
  return options;
}

}  // namespace

JobWriter::JobWriter(const StreamFlags& flags, const Job& job)
    : flags_(flags),
      job_(job),
      flush_at_(kFlushBytes),
      other_runs_(flags.inputs, job.vectors == nullptr ? flags.output : fs::path()) {
  if (!flags.output.empty()) store_.emplace(store_options(flags, job));
}

void JobWriter::draw(Item& item) const {
  item.image = media::draw(item.image, job_.annotations(item));
  if (item.frame) return;
  item.picture =
      is_drawn_as_png(item) ? media::encode_png(item.image) : media::encode_jpeg(item.image);
  item.image = {};
}

std::optional<std::int64_t> JobWriter::select(const pipeline::Input& input) {
  const std::size_t number = listed_++;
  if ((store_ && store_->holds(input.path)) || (input.found && other_runs_.wrote(input.path))) {
    ++own_results_;
    return std::nullopt;
  }
  const std::optional<std::int64_t> first_frame = store_ ? store_->plan(input, number) : 0;
  // An annotated video cannot be continued, so it is made again from its start.
  return first_frame && flags_.draw ? 0 : first_frame;
}

void JobWriter::write(const Item& item) {
  if (video_input_ != item.input) end_video();
  video_input_ = item.frame ? std::optional(item.input) : std::nullopt;
  has_result_ = has_result_ || item.error.empty();
  if (store_) {
    store_->begin(item);
    // Only an error comes after a video's frames.
    if (!item.frame) finish_drawing(item.damaged);
    if (item.frame && flags_.draw && item.error.empty()) write_frame(item);
    if (store_->has_line(item)) return;
  }

  std::string json;
  results::open_json_line(json, item);
  if (item.error.empty()) {
    job_.members(item, json);
    write_files(item, json);
  } else {
    clear_progress();
    log(LogLevel::warning, "{}{}: {}", item.source,
        item.frame ? fmt::format(", frame {}", *item.frame) : "", item.error);
  }
  json += '}';
  if (store_ && !store_->add(item, json)) return;
  lines_.append(json) += '\n';
  if (lines_.size() >= flush_at_) flush();
}

void JobWriter::write_files(const Item& item, std::string& json) {
  if (!store_ || (!job_.side_file && item.picture.empty())) return;
  const std::string stem = stem_of(item);
  const std::string frame = item.frame ? fmt::format("_{}", *item.frame) : "";
  std::vector<std::string> names;
  bool tagged = false;
  const auto write = [&](const std::string& start, const std::string& end, std::string_view bytes) {
    names.push_back(store_->write({start, end, item.frame}, bytes));
    tagged = tagged || names.back() != start + frame + end;
  };
  if (const auto& side = job_.side_file) {
    write(side->folder + stem, side->suffix, side->content(item));
  }
  if (!item.picture.empty()) write(stem, is_drawn_as_png(item) ? ".png" : ".jpg", item.picture);
  if (!tagged) return;

  for (const std::string& name : names) {
    json += &name == names.data() ? R"(,"files":[)" : ",";
    append_json_string(json, escape_file_name(name));
  }
  json += ']';
  if (std::exchange(told_of_tags_, true)) return;
  clear_progress();
  log(LogLevel::warning,
      R"(a file of yours or of another input stays, so results get a tag and lines list "files": {})",
      fmt::join(names, ", "));
}

void JobWriter::write_frame(const Item& item) {
  if (!store_) return;
  if (!video_) {
    video_.emplace(store_->scratch("video"), item.width, item.height, item.pixel_aspect);
    video_name_ = {stem_of(item), ".mp4"};
  }
  with_context((store_->folder() / video_name_.text()).string(),
               [&] { video_->write(item.image, item.time); });
}

void JobWriter::end_video() {
  if (!std::exchange(video_input_, std::nullopt) || !store_) return;
  finish_drawing(true);
  store_->end_video();
}

/// A part of a video is worth keeping only if it cannot be drawn again.
void JobWriter::finish_drawing(bool whole) {
  if (!video_ || !store_) return;
  if (whole || store_->is_piped()) {
    with_context((store_->folder() / video_name_.text()).string(), [&] { video_->finish(); });
    const std::string name = store_->adopt(video_name_, store_->scratch("video"));
    clear_progress();
    log(LogLevel::info, "wrote {}", (store_->folder() / name).string());
  }
  video_.reset();
}

void JobWriter::flush() {
  // Lines whose row numbers may yet change wait for commit(). Others are dropped if storing fails.
  const bool held = store_ && store_->may_renumber();
  const std::string lines = held ? "" : std::exchange(lines_, {});
  flush_at_ = lines_.size() + kFlushBytes;
  if (store_) store_->flush();
  if (!lines.empty()) job_.print(lines);
}

void JobWriter::stop() {
  flush();
  finish_drawing(false);
  if (store_) store_->stop();
}

bool JobWriter::commit() {
  end_video();
  flush();
  if (store_) has_result_ = store_->end_inputs();
  if (store_ && has_result_) {
    clear_progress();
    results::ResultStore::Committed committed = store_->commit();
    earlier_failures_ = committed.earlier_failures;
    if (committed.renumbered) lines_ = std::move(*committed.renumbered);
  }
  if (!lines_.empty()) job_.print(std::exchange(lines_, {}));
  if (has_result_ && job_.conclude) job_.conclude();
  return has_result_;
}

}  // namespace foveal::cli
