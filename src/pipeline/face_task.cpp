#include <algorithm>
#include <filesystem>
#include <iterator>
#include <memory>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/hash.h"
#include "core/log.h"
#include "foveal/unstable/streams.h"
#include "foveal/unstable/tasks.h"
#include "pipeline/sinks/rows.h"
#include "pipeline/task.h"
#include "pipeline/task_settings.h"

namespace foveal {
namespace {

using pipeline::fingerprint;
using unstable::Gallery;

/// With a column for each face's nearest photo.
Result with_matches(const Result& faces, const Gallery& gallery) {
  const Tensor matches(DType::f32, {static_cast<std::int64_t>(faces.size()), 2});
  for (std::size_t row = 0; row < faces.size(); ++row) {
    const std::span<const float> vector = pipeline::row_of(faces["vectors"], row);
    const std::span<float> best = matches.values<float>().subspan(2 * row, 2);
    for (std::size_t index = 0; index < gallery.vectors.size(); ++index) {
      const float cosine =
          std::transform_reduce(vector.begin(), vector.end(), gallery.vectors[index].begin(), 0.0F);
      if (index > 0 && !(cosine > best[1])) continue;
      best[0] = static_cast<float>(index);
      best[1] = cosine;
    }
  }
  const auto schema = std::make_shared<Schema>(faces.schema());
  schema->columns.push_back({"matches", "match", Column::Kind::match, gallery.sources});
  std::vector<Tensor> columns = faces.columns();
  columns.push_back(matches);
  return {schema, std::move(columns)};
}

results::RunSettings face_settings(const FacePipeline& faces, const Gallery& gallery) {
  results::RunSettings all;
  for (const unstable::FaceStage& stage : unstable::stages_of(faces)) {
    std::ranges::copy(pipeline::model_settings(stage.engine, stage.options),
                      std::back_inserter(all));
    all.push_back({stage.name + " recipe", stage.recipe,
                   stage.recipe_is_file ? fingerprint(stage.recipe) : stage.recipe});
  }
  const auto option = [](std::string name, const auto& value) {
    const std::string text = pipeline::given_text(value);
    return results::Setting{std::move(name), text, text};
  };
  const std::string& pack = unstable::stages_of(faces).back().origin;
  const FaceOptions& given = unstable::options_of(faces);
  std::string photos;
  for (const std::string& source : gallery.sources) photos += source + fingerprint(source);
  all.insert(all.end(),
             {{"pack", pack, std::filesystem::is_directory(pack) ? "" : fingerprint(pack)},
              option("--conf", given.conf),
              option("--iou", given.iou),
              option("--max-det", given.max_det),
              {"--match", gallery.folder, photos.empty() ? "unset" : content_hash(photos)}});
  return all;
}

pipeline::Task face_task(const FacePipeline& faces, const std::shared_ptr<const Gallery>& gallery) {
  const auto infer = [faces, gallery](std::span<pipeline::Item* const> items) {
    std::vector<Result> found = faces.predict(images_of(items));
    for (std::size_t index = 0; index < items.size(); ++index) {
      const bool matched = !gallery->sources.empty() && found[index].size() > 0;
      items[index]->result =
          matched ? with_matches(found[index], *gallery) : std::move(found[index]);
    }
  };
  // A detector that takes one image at a time must not keep the later stages from batching.
  constexpr std::size_t kLeastBatch = 4;
  return {.device = faces.device(),
          .batch = std::max(faces.max_batch(), kLeastBatch),
          .infer = infer,
          .schema = &FacePipeline::schema(),
          .settings = [faces, gallery] { return face_settings(faces, *gallery); }};
}

}  // namespace

Gallery unstable::read_gallery(const FacePipeline& faces, const std::string& folder,
                               Decoder decoder) {
  if (std::ranges::count(faces.stages(), "recognition") == 0) {
    fail("--match needs a pack with a recognition stage");
  }
  Gallery gallery{.folder = folder};
  auto photos = foveal::stream(faces, {folder}, {.decoder = decoder});
  while (auto photo = photos.next()) {
    if (photo->result.empty()) {
      log(LogLevel::warning, "{}: is left out of --match: {}", photo->source,
          photo->error.empty() ? "it has no face" : photo->error);
      continue;
    }
    const auto area = [](const Face& face) {
      return (face.box.x2 - face.box.x1) * (face.box.y2 - face.box.y1);
    };
    gallery.vectors.push_back(std::move(std::ranges::max_element(photo->result, {}, area)->vector));
    gallery.sources.push_back(std::move(photo->source));
  }
  if (gallery.sources.empty()) fail("{}: has no photo with a face to match", folder);
  return gallery;
}

ResultStream<std::vector<Face>> unstable::stream(const FacePipeline& faces,
                                                 std::vector<std::string> inputs,
                                                 const StreamOptions& options, Gallery gallery) {
  pipeline::Task task = face_task(faces, std::make_shared<Gallery>(std::move(gallery)));
  return ResultStream<std::vector<Face>>(
      pipeline::start(std::move(task), std::move(inputs), options), to_faces);
}

ResultStream<std::vector<Face>> stream(const FacePipeline& faces, std::vector<std::string> inputs,
                                       const StreamOptions& options) {
  return unstable::stream(faces, std::move(inputs), options, {});
}

}  // namespace foveal
