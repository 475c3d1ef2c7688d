#include "foveal/embedder.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <utility>

#include "core/convert.h"
#include "core/error.h"
#include "core/shape.h"
#include "tasks/batches.h"
#include "tasks/boxes.h"
#include "tasks/crop_network.h"
#include "tasks/image_table.h"
#include "vision/crops.h"

namespace foveal {
namespace {

constexpr std::int64_t kDefaultBatch = 64;

Recipe recipe_for(Model& model, const std::string& asked) {
  const std::string carried = asked.empty() ? model.recipe() : "";
  Recipe recipe = load_recipe(asked, builtin_recipe("boxmot", Recipe::Task::embed));
  if (!carried.empty()) {
    recipe =
        with_context(model.name() + ": its recipe", [&] { return parse_recipe(carried, recipe); });
  }
  recipe.warn_of_stage_keys("an Embedder");
  // A box has no points to align by, so a face is taken as aligned already.
  if (recipe.crop.shape == vision::CropShape::aligned) recipe.crop.shape = vision::CropShape::box;
  model.attach(recipe.to_toml(), {});
  return recipe;
}

CropNetwork network_for(const std::shared_ptr<Model>& model, const Recipe& recipe) {
  const std::size_t output =
      with_context(model->name(), [&] { return choose_output(model->graph(), recipe.crop); });
  return {model, recipe, model->options().max_batch.value_or(kDefaultBatch),
          [output](Graph& graph, ValueId valid) {
            graph.outputs = {vision::add_normalize(graph, graph.outputs[output]), valid};
          }};
}

}  // namespace

struct Embedder::State {
  State(const std::string& model, const std::string& recipe_name, const Options& options)
      : engine(model, options),
        recipe(recipe_for(*model_of(engine), recipe_name)),
        network(network_for(model_of(engine), recipe)) {}

  Engine engine;
  Recipe recipe;
  CropNetwork network;
  std::once_flag measured;
  std::int64_t dimension = 0;
};

namespace {

/// The crops of one call, from any number of frames.
class CropBatch {
 public:
  explicit CropBatch(const Embedder& embedder)
      : embedder_(embedder), state_(*embedder.state()), executor_(state_.network.acquire()) {}

  void add(const Image& frame, std::span<const Box> boxes) {
    check_image(frame);
    if (boxes.empty()) return;
    if (state_.recipe.crop.shape != vision::CropShape::box) {
      const vision::CropRequest request = stage(frame);
      for (const Box& box : boxes) requests_.emplace_back(request).box = corners_of(box);
      return;
    }
    // Sending the frame is much of a call's time, so only the rows that boxes touch go up.
    std::vector<vision::Rect> parts;
    int top = frame.height - 1;
    int bottom = 0;
    for (const Box& box : boxes) {
      const vision::Rect part = vision::clipped_crop(corners_of(box), {frame.width, frame.height});
      parts.push_back(part);
      if (part.height == 0) continue;
      top = std::min(top, part.y);
      bottom = std::max(bottom, part.y + part.height);
    }
    Image band = frame;
    band.data += top * frame.row_bytes();
    band.height = std::max(bottom - top, 1);
    const vision::CropRequest request = stage(band);
    for (const vision::Rect& part : parts) {
      const auto x = static_cast<float>(part.x);
      const auto y = static_cast<float>(part.y - top);
      requests_.emplace_back(request).box = {x, y, x + static_cast<float>(part.width),
                                             y + static_cast<float>(part.height)};
    }
  }

  /// `boxes` is float32 on the embedder's GPU.
  void add_in_place(const Image& frame, const Tensor& boxes) {
    const vision::CropRequest request = stage(frame);
    for (std::int64_t row = 0; row < boxes.shape()[0]; ++row) {
      requests_.emplace_back(request).box_address =
          static_cast<const float*>(boxes.data()) + row * boxes.shape()[1];
    }
  }

  Embeddings run() {
    if (requests_.empty()) return {Tensor(DType::f32, {0, embedder_.dimension()}), {}};
    const std::vector<Tensor> outputs = with_context(
        model_of(state_.engine)->name(), [&] { return state_.network.run(*executor_, requests_); });
    const auto valid = outputs[1].values<const std::int32_t>();
    return {outputs[0], {valid.begin(), valid.end()}};
  }

 private:
  vision::CropRequest stage(const Image& image) {
    return request_in(stage_image(image, state_.engine.device(), *executor_, copies_));
  }

  const Embedder& embedder_;
  Embedder::State& state_;
  std::shared_ptr<Executor> executor_;
  std::vector<Tensor> copies_;
  std::vector<vision::CropRequest> requests_;
};

}  // namespace

Embedder::Embedder(const std::string& model, const EmbedderOptions& embedder_options,
                   const Options& options)
    : state_(std::make_shared<State>(model, embedder_options.recipe, options)) {}

Embeddings Embedder::operator()(const Image& frame, std::span<const Box> boxes) const {
  refuse_fractions(boxes);
  CropBatch batch(*this);
  batch.add(frame, boxes);
  return batch.run();
}

Embeddings Embedder::operator()(const Image& frame, const Tensor& boxes) const {
  const Tensor rows = box_rows(boxes);
  const bool in_place = rows.device().is_cuda() && rows.device() == engine().device() &&
                        rows.dtype() == DType::f32 && rows.size() > 0;
  if (!in_place) return (*this)(frame, boxes_in(rows));
  CropBatch batch(*this);
  batch.add_in_place(frame, rows);
  return batch.run();
}

Embeddings Embedder::operator()(std::span<const Image> crops) const {
  CropBatch batch(*this);
  for (const Image& crop : crops) {
    const Box box = whole_box(crop);
    batch.add(crop, {&box, 1});
  }
  return batch.run();
}

std::int64_t Embedder::dimension() const {
  std::call_once(state_->measured, [this] {
    const CropNetwork& network = state_->network;
    state_->dimension = with_context(model_of(engine())->name(), [&] {
      return network.run(*network.acquire(), {})[0].shape()[1];
    });
  });
  return state_->dimension;
}

const Engine& Embedder::engine() const { return state_->engine; }

void Embedder::warm_up() const {
  state_->network.warm_up();
  dimension();
}

std::size_t batch_size(const Embedder& embedder) {
  return static_cast<std::size_t>(embedder.state()->network.largest_batch());
}

Embeddings embed_frames(const Embedder& embedder, std::span<const Image> frames,
                        std::span<const std::vector<Box>> boxes) {
  CropBatch batch(embedder);
  for (std::size_t index = 0; index < frames.size(); ++index)
    batch.add(frames[index], boxes[index]);
  return batch.run();
}

}  // namespace foveal
