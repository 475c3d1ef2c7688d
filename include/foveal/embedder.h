#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "foveal/predictor.h"
#include "foveal/stream.h"

#pragma GCC visibility push(default)

namespace foveal {

struct EmbedderOptions {
  /// A built-in crop recipe's name or a TOML file. Empty takes the engine file's, else "boxmot".
  std::string recipe{};
};

/// A row for each box, in order.
struct Embeddings {
  /// float32 [boxes, dimension] on the host. Each row has length 1, unless it is all zeros.
  Tensor vectors;
  /// False for a box that is empty, outside the frame or not finite. Its row is the vector of a
  /// black crop.
  std::vector<bool> valid;

  std::size_t size() const { return valid.size(); }
};

/// From the columns "vectors" and "valid".
Embeddings to_embeddings(const Result& result);

/// A Predictor whose task is "embed": turns parts of images into vectors to compare by cosine.
/// Copies share the model, and any number of threads may call it at once.
class Embedder {
 public:
  /// Options::max_batch defaults to 64.
  explicit Embedder(const std::string& model, const EmbedderOptions& embedder_options = {},
                    const Options& options = {});

  Embeddings operator()(const Image& frame, std::span<const Box> boxes) const;
  /// `boxes` has 4, 6 or 8 columns, of which the first four are x1, y1, x2, y2. float32 boxes on
  /// the embedder's GPU are read where they are, and must be complete.
  Embeddings operator()(const Image& frame, const Tensor& boxes) const;
  /// A row for each whole image.
  Embeddings operator()(std::span<const Image> crops) const;

  /// The length of a vector.
  std::int64_t dimension() const;
  const Engine& engine() const { return predictor_.engine(); }
  const Predictor& predictor() const { return predictor_; }

  /// Builds and runs every batch size up to the largest, so that no later call has to.
  void warm_up() const { predictor_.warm_up(); }

 private:
  Predictor predictor_;
};

/// Embeds the boxes that `boxes_of` gives for each frame of `inputs`, or without it each whole
/// image. Several threads call `boxes_of` at once, and InvalidInput from it fails that frame alone.
ResultStream<Embeddings> stream(const Embedder& embedder, std::vector<std::string> inputs,
                                const StreamOptions& options = {},
                                std::function<std::vector<Box>(const Frame&)> boxes_of = {});

}  // namespace foveal

#pragma GCC visibility pop
