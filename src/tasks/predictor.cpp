#include "foveal/predictor.h"

#include <iterator>

#include "core/error.h"
#include "tasks/boxes.h"
#include "tasks/crop_batch.h"
#include "tasks/image_table.h"
#include "tasks/predictor_state.h"
#include "tasks/recipe_choice.h"

namespace foveal {

Predictor::Predictor(const std::string& model, const PredictorOptions& predictor_options,
                     const Options& options)
    : Predictor(open_predictor(model, predictor_options, options, "")) {}

std::vector<Result> Predictor::operator()(std::span<const Image> images,
                                          const Thresholds& thresholds) const {
  for (const Image& image : images) check_image(image);
  state_->check_call(thresholds);
  if (!state_->head->takes_crops) {
    return state_->predict(*state_->network.acquire(), images, thresholds);
  }
  std::vector<std::vector<Box>> boxes;
  boxes.reserve(images.size());
  for (const Image& image : images) boxes.push_back({whole_box(image)});
  return (*this)(images, boxes);
}

Result Predictor::operator()(const Image& image, const Thresholds& thresholds) const {
  return std::move((*this)(std::span(&image, 1), thresholds)[0]);
}

std::vector<Result> Predictor::operator()(std::span<const Image> images,
                                          std::span<const std::vector<Box>> boxes) const {
  if (!state_->head->takes_crops) fail("the task {} takes whole images, not boxes", task());
  if (boxes.size() != images.size()) {
    fail("there are {} lists of boxes for {} images", boxes.size(), images.size());
  }
  CropBatch batch(*state_);
  for (std::size_t index = 0; index < images.size(); ++index)
    batch.add(images[index], boxes[index]);
  const Result all = batch.run();
  std::vector<Result> results;
  std::int64_t first = 0;
  for (const std::vector<Box>& own : boxes) {
    results.push_back(all.rows(first, first + std::ssize(own)));
    first += std::ssize(own);
  }
  return results;
}

const Schema& Predictor::schema() const { return *state_->schema; }

const std::string& Predictor::task() const { return state_->recipe.task; }

const std::string& Predictor::recipe() const { return state_->recipe.name; }

const Engine& Predictor::engine() const { return state_->engine; }

std::size_t Predictor::max_batch() const { return state_->network.largest_batch(); }

void Predictor::warm_up() const {
  state_->network.warm_up();
  if (state_->head->takes_crops) state_->no_crops();
}

}  // namespace foveal
