#include <algorithm>
#include <exception>
#include <iterator>
#include <utility>

#include "core/error.h"
#include "foveal/faces.h"
#include "tasks/batches.h"
#include "tasks/faces/crop_stage.h"
#include "tasks/faces/face_finder.h"
#include "tasks/faces/mask_detector.h"
#include "tasks/image_table.h"

namespace foveal {
namespace {

using faces::CropStage;
using faces::MaskDetector;
using faces::Stage;
using faces::StageSetup;
using FaceLists = std::vector<std::vector<Face>>;

/// So many images are on the device at once, unless the detector takes more.
constexpr std::size_t kImagesAtOnce = 32;

Image image_of(const vision::ImageRow& row, Device device) {
  return {row.pixels, row.width, row.height, static_cast<PixelFormat>(row.format),
          row.stride, device};
}

/// A stage's work, queued on its own stream so that the stages overlap.
struct QueuedStage {
  const CropStage* stage;
  std::shared_ptr<Executor> executor;
  std::vector<Tensor> outputs;

  void bring_to_host() {
    for (Tensor& output : outputs) {
      if (!output.device().is_cuda()) continue;
      const Tensor on_host(output.dtype(), output.shape());
      executor->copy(output, on_host);
      output = on_host;
    }
    executor->synchronize();
  }
};

}  // namespace

struct FacePipeline::State {
  State(std::map<Stage, StageSetup> pack, const FaceOptions& face_options)
      : finder(pack.at(Stage::detection), face_options) {
    for (auto& [stage, setup] : pack) {
      names.emplace_back(faces::name_of(stage));
      if (stage == Stage::detection) continue;
      setup.options.device = finder.device();
      const std::shared_ptr<Model> model = model_of(Engine(setup.model, setup.options));
      if (stage == Stage::mask && MaskDetector::fits(setup, model->graph())) {
        mask_detector.emplace(setup);
        continue;
      }
      stages.push_back(std::make_unique<CropStage>(stage, model, setup));
      if (stages.back()->needs_points() && !finder.gives_points()) {
        fail("{}: gives no face points, but the {} stage aligns faces by them",
             pack.at(Stage::detection).model, faces::name_of(stage));
      }
    }
  }

  std::size_t images_at_once() const {
    return std::max<std::size_t>(kImagesAtOnce, finder.network().largest_batch());
  }

  FaceLists run(std::span<const Image> images) const;
  void run_stages(std::span<const vision::CropRequest> requests,
                  std::span<Face* const> faces) const;

  faces::FaceFinder finder;
  std::vector<std::unique_ptr<CropStage>> stages;
  std::optional<MaskDetector> mask_detector;
  std::vector<std::string> names;
};

FaceLists FacePipeline::State::run(std::span<const Image> images) const {
  const std::shared_ptr<Executor> executor = finder.network().acquire();
  // Each image goes up once, and every stage reads it there.
  std::vector<Tensor> copies;
  std::vector<vision::ImageRow> rows;
  for (const Image& image : images) {
    rows.push_back(stage_image(image, finder.device(), *executor, copies));
  }
  FaceLists found = finder.find(*executor, rows);

  std::vector<vision::CropRequest> requests;
  std::vector<Face*> faces;
  std::vector<Image> peopled;
  std::vector<std::vector<Face>*> their_faces;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    if (found[index].empty()) continue;
    peopled.push_back(image_of(rows[index], finder.device()));
    their_faces.push_back(&found[index]);
    for (Face& face : found[index]) {
      faces.push_back(&face);
      vision::CropRequest& request = requests.emplace_back(request_in(rows[index]));
      request.box = corners_of(face.box);
      std::ranges::transform(face.points, std::begin(request.points),
                             [](const auto& point) { return vision::Point{point[0], point[1]}; });
    }
  }
  if (faces.empty()) return found;
  run_stages(requests, faces);
  if (mask_detector) mask_detector->describe(peopled, their_faces);
  return found;
}

void FacePipeline::State::run_stages(std::span<const vision::CropRequest> requests,
                                     std::span<Face* const> faces) const {
  // Every queued stage is waited for even after a failure: it reads the images, and what it has
  // found wrong must not reach the next call.
  std::exception_ptr failure;
  const auto attempt = [&](const QueuedStage& queued, auto&& step) {
    try {
      with_context(queued.stage->model_name(), step);
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  };
  std::vector<QueuedStage> queue;
  queue.reserve(stages.size());
  for (const auto& stage : stages) queue.push_back({stage.get(), stage->network().acquire(), {}});
  for (QueuedStage& queued : queue) {
    attempt(queued, [&] {
      queued.outputs =
          queued.stage->network().run(*queued.executor, requests, finder.device().is_cuda());
    });
  }
  for (QueuedStage& queued : queue) {
    attempt(queued, [&] {
      queued.bring_to_host();
      if (!failure) queued.stage->read(queued.outputs, requests, faces);
    });
  }
  if (failure) std::rethrow_exception(failure);
}

FacePipeline::FacePipeline(const std::filesystem::path& pack, const FaceOptions& face_options,
                           const Options& options)
    : state_(std::make_shared<State>(faces::read_pack(pack, face_options, options), face_options)) {
}

FaceLists FacePipeline::operator()(std::span<const Image> images) const {
  FaceLists found;
  while (!images.empty()) {
    const std::size_t count = std::min(images.size(), state_->images_at_once());
    std::ranges::move(state_->run(images.first(count)), std::back_inserter(found));
    images = images.subspan(count);
  }
  return found;
}

std::vector<Face> FacePipeline::operator()(const Image& image) const {
  return std::move(state_->run({&image, 1})[0]);
}

const std::vector<std::string>& FacePipeline::stages() const { return state_->names; }

Device FacePipeline::device() const { return state_->finder.device(); }

void FacePipeline::warm_up() const {
  state_->finder.network().warm_up();
  for (const auto& stage : state_->stages) stage->network().warm_up();
  if (state_->mask_detector) state_->mask_detector->warm_up();
}

std::size_t batch_size(const FacePipeline& faces) {
  return static_cast<std::size_t>(faces.state()->finder.network().largest_batch());
}

}  // namespace foveal
