#include "foveal/embedder.h"

#include "tasks/boxes.h"
#include "tasks/crop_batch.h"
#include "tasks/predictor_state.h"

namespace foveal {

Embeddings to_embeddings(const Result& result) {
  const auto valid = result["valid"].values<const bool>();
  return {result["vectors"], {valid.begin(), valid.end()}};
}

Embedder::Embedder(const std::string& model, const EmbedderOptions& embedder_options,
                   const Options& options)
    : predictor_(open_predictor(model, {embedder_options.recipe}, options, "embed")) {}

Embeddings Embedder::operator()(const Image& frame, std::span<const Box> boxes) const {
  CropBatch batch(predictor_.state());
  batch.add(frame, boxes);
  return to_embeddings(batch.run());
}

Embeddings Embedder::operator()(const Image& frame, const Tensor& boxes) const {
  CropBatch batch(predictor_.state());
  batch.add(frame, boxes);
  return to_embeddings(batch.run());
}

Embeddings Embedder::operator()(std::span<const Image> crops) const {
  CropBatch batch(predictor_.state());
  for (const Image& crop : crops) {
    const Box box = whole_box(crop);
    batch.add(crop, {&box, 1});
  }
  return to_embeddings(batch.run());
}

std::int64_t Embedder::dimension() const {
  return predictor_.state().no_crops()["vectors"].shape()[1];
}

}  // namespace foveal
