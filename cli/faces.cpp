#include <algorithm>
#include <any>
#include <iterator>
#include <numeric>

#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "core/text.h"
#include "job_settings.h"
#include "pipeline/face_task.h"
#include "stream_command.h"
#include "tasks/faces/pack.h"

namespace foveal::cli {
namespace {

namespace fs = std::filesystem;
using pipeline::Item;

struct Match {
  const std::string* source = nullptr;
  float cosine = 0;
};

/// The largest face of each reference photo.
class Gallery {
 public:
  Gallery(const FacePipeline& faces, const std::string& folder, Decoder decoder) {
    if (std::ranges::count(faces.stages(), "recognition") == 0) {
      fail("--match needs a pack with a recognition stage");
    }
    auto photos = stream(faces, {folder}, {.decoder = decoder});
    while (auto photo = photos.next()) {
      if (photo->result.empty()) {
        log(LogLevel::warning, "{}: is left out of --match: {}", photo->source,
            photo->error.empty() ? "it has no face" : photo->error);
        continue;
      }
      const auto area = [](const Face& face) {
        return (face.box.x2 - face.box.x1) * (face.box.y2 - face.box.y1);
      };
      vectors_.push_back(std::move(std::ranges::max_element(photo->result, {}, area)->vector));
      sources_.push_back(std::move(photo->source));
    }
    if (sources_.empty()) fail("{}: has no photo with a face to match", folder);
  }

  Match nearest(const Face& face) const {
    Match best;
    for (std::size_t index = 0; index < sources_.size(); ++index) {
      const float cosine = std::transform_reduce(face.vector.begin(), face.vector.end(),
                                                 vectors_[index].begin(), 0.0F);
      if (index == 0 || cosine > best.cosine) best = {&sources_[index], cosine};
    }
    return best;
  }

  std::string fingerprint() const {
    std::string all;
    for (const std::string& source : sources_) all += source + cli::fingerprint(source);
    return content_hash(all);
  }

 private:
  std::vector<std::string> sources_;
  std::vector<std::vector<float>> vectors_;
};

void append_points(std::string& json, std::string_view name,
                   const std::vector<std::array<float, 2>>& points) {
  if (points.empty()) return;
  const auto out = std::back_inserter(json);
  fmt::format_to(out, R"(,"{}":)", name);
  for (const auto& point : points) {
    fmt::format_to(out, "{}[{:.2f},{:.2f}]", &point == points.data() ? '[' : ',', point[0],
                   point[1]);
  }
  json += ']';
}

void append_face(std::string& json, const Face& face, bool has_mask_stage, const Gallery* gallery) {
  const auto out = std::back_inserter(json);
  fmt::format_to(out, R"({{"box":[{:.2f},{:.2f},{:.2f},{:.2f}],"score":{:.5f})", face.box.x1,
                 face.box.y1, face.box.x2, face.box.y2, face.score);
  append_points(json, "points", face.points);
  append_points(json, "landmarks", face.landmarks);
  if (face.quality) fmt::format_to(out, R"(,"quality":{:.5g})", *face.quality);
  if (!face.vector.empty())
    fmt::format_to(out, R"(,"vector":[{:.6f}])", fmt::join(face.vector, ","));
  if (!face.attributes.empty()) {
    json += R"(,"attributes":{)";
    for (const auto& [name, value] : face.attributes) {
      append_json_string(json, name);
      fmt::format_to(out, ":{:.6g},", value);
    }
    json.back() = '}';
  }
  if (has_mask_stage) {
    fmt::format_to(out, R"(,"mask":{})", face.mask ? fmt::format("{:.5f}", *face.mask) : "null");
  }
  if (gallery != nullptr) {
    const Match match = gallery->nearest(face);
    json += R"(,"match":{"source":)";
    append_json_string(json, escape_file_name(*match.source));
    fmt::format_to(out, R"(,"cosine":{:.5f}}})", match.cosine);
  }
  json += '}';
}

media::Annotation annotate(const Face& face, const Gallery* gallery) {
  constexpr std::size_t kMostAttributes = 4;
  media::Annotation shown{.box = face.box,
                          .label = fmt::format("face {:.2f}", face.score),
                          .colour = face.mask > 0.5F ? 1 : 0,
                          .points = face.points};
  if (gallery != nullptr) {
    const Match match = gallery->nearest(face);
    shown.label = fmt::format("{} {:.2f}", fs::path(*match.source).stem().string(), match.cosine);
  }
  if (face.quality) shown.label += fmt::format(", quality {:.2f}", *face.quality);
  if (face.attributes.size() <= kMostAttributes) {
    for (const auto& [name, value] : face.attributes) {
      shown.label += fmt::format(", {} {:.3g}", name, value);
    }
  }
  if (face.mask) shown.label += *face.mask > 0.5F ? ", mask" : ", no mask";
  shown.points.insert(shown.points.end(), face.landmarks.begin(), face.landmarks.end());
  return shown;
}

const std::vector<Face>& faces_of(const Item& item) {
  return std::any_cast<const std::vector<Face>&>(item.result);
}

class Faces final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.positional("PACK", pack_, "A folder of models, or its TOML file");
    stream_.declare_inputs(flags);
    stream_.declare_outputs(flags);
    flags.option("--match", "FOLDER", references_,
                 "Name each face's nearest photo in this folder, with the cosine");
    flags.option("--variant", "NAME", face_options_.variant,
                 "Which of the folders PACK/<stage>/<variant> to use");
    flags.option("--conf", "X", face_options_.conf, "The score that a face must reach");
    flags.option("--iou", "X", face_options_.iou, "The overlap at which a face hides another");
    flags.option("--max-det", "N", face_options_.max_det, "The most faces in one image");
    flags.heading("Stages");
    for (const std::string_view name : faces::kStageNames) {
      const std::string stage(name);
      flags.custom(fmt::format("--{}-recipe", name), "NAME|FILE", "Replaces the pack's recipe",
                   [this, stage](const std::string& text) { face_options_.recipes[stage] = text; });
      flags.custom(fmt::format("--{}-max-batch-size", name), "N", "Replaces the pack's, or 4",
                   [this, stage](const std::string& text) {
                     face_options_.max_batch_sizes[stage] = parse_number<int>(text);
                   });
    }
    flags.engine_options(options_);
  }

  int run() override {
    stream_.check();
    const FacePipeline faces(pack_, face_options_, options_);
    std::optional<Gallery> references;
    if (!references_.empty()) references.emplace(faces, references_, stream_.decoder);
    const Gallery* gallery = references ? &*references : nullptr;
    const bool has_mask_stage = std::ranges::count(faces.stages(), "mask") > 0;

    Job job{.name = "faces", .task = pipeline::face_task(faces)};
    if (!stream_.output.empty()) job.settings = settings(faces, gallery);
    job.members = [&](const Item& item, std::string& json) {
      json += R"(,"faces":[)";
      for (const Face& face : faces_of(item)) {
        if (json.back() != '[') json += ',';
        append_face(json, face, has_mask_stage, gallery);
      }
      json += ']';
    };
    job.annotations = [&](const Item& item) {
      std::vector<media::Annotation> annotations;
      for (const Face& face : faces_of(item)) annotations.push_back(annotate(face, gallery));
      return annotations;
    };
    return run_job(stream_, std::move(job));
  }

 private:
  results::RunSettings settings(const FacePipeline& faces, const Gallery* gallery) const {
    results::RunSettings all;
    std::string origin;
    for (auto [stage, setup] : faces::read_pack(pack_, face_options_, options_)) {
      setup.options.device = faces.device();
      std::ranges::copy(model_settings(Engine(setup.model, setup.options), setup.options),
                        std::back_inserter(all));
      all.push_back({fmt::format("{} recipe", faces::name_of(stage)), setup.recipe,
                     is_recipe_file(setup.recipe) ? fingerprint(setup.recipe) : setup.recipe});
      origin = setup.origin;
    }
    const auto option = [](std::string name, const auto& value) {
      return results::Setting{std::move(name), given_text(value), given_text(value)};
    };
    all.insert(all.end(),
               {{"pack", origin, fs::is_directory(origin) ? "" : fingerprint(origin)},
                option("--conf", face_options_.conf),
                option("--iou", face_options_.iou),
                option("--max-det", face_options_.max_det),
                {"--match", references_, gallery != nullptr ? gallery->fingerprint() : "unset"}});
    return all;
  }

  fs::path pack_;
  std::string references_;
  StreamFlags stream_;
  FaceOptions face_options_;
  Options options_;
};

const RegisterCommand<Faces> kFaces("faces", "Find, describe and recognize faces");

}  // namespace
}  // namespace foveal::cli
