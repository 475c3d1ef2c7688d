#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "arrays.h"
#include "foveal/result.h"

namespace foveal::python {

// Python's Detections and Embeddings: subclasses of Result, which have any column that it has.
struct DetectionsResult : Result {};
struct EmbeddingsResult : Result {};

nb::list text_list(const std::vector<std::string>& texts);
/// A dict of "key", "columns" and "labels".
nb::object schema_dict(const Schema& schema);

/// Runs `model` without the GIL. Gives one Python object for one image, and a list for a sequence.
template <class Model>
nb::object call_on(nb::handle images, std::string_view channel_order, const Model& model) {
  const Images given(images, channel_order);
  auto results = without_gil([&] { return model(given.all()); });
  return given.single() ? nb::cast(std::move(results.front())) : nb::cast(std::move(results));
}

}  // namespace foveal::python
