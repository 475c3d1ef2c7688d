#include "foveal/embedder.h"

#include <algorithm>
#include <iterator>
#include <memory>

#include "foveal/unstable/fail.h"
#include "result.h"
#include "result_stream.h"

namespace foveal::python {
namespace {

EmbeddingsResult as_result(const Embedder& embedder, const Embeddings& embeddings) {
  const Tensor valid(DType::boolean, {std::ssize(embeddings.valid)});
  std::ranges::copy(embeddings.valid, valid.values<bool>().begin());
  return {{std::make_shared<Schema>(embedder.predictor().schema()), {embeddings.vectors, valid}}};
}

EmbeddingsResult embed(const Embedder& embedder, nb::handle images, nb::handle boxes,
                       std::string_view channel_order) {
  const Images given(images, channel_order);
  if (boxes.is_none())
    return without_gil([&] { return as_result(embedder, embedder(given.all())); });
  if (!given.single()) fail("boxes belong to one frame, but a sequence of images came");
  const Tensor rows = Inputs().tensor(boxes);
  return without_gil([&] { return as_result(embedder, embedder(given.all()[0], rows)); });
}

void bind_embedder(nb::module_& module) {
  nb::class_<Embedder> type(module, "Embedder",
                            "Turns parts of images into vectors. Threads may share it.");
  bind_stream(type, [](const Result& found) { return nb::cast(EmbeddingsResult{found}); });
  type.def(
          "__init__",
          [](Embedder* self, const std::filesystem::path& model,
             const std::optional<std::filesystem::path>& recipe, const nb::kwargs& keywords) {
            const EmbedderOptions own{.recipe = recipe.value_or("").string()};
            const Options options = to_options(keywords);
            without_gil([&] { new (self) Embedder(model.string(), own, options); });
          },
          "model"_a, nb::kw_only(), "recipe"_a = nb::none(), "options"_a,
          "Other keywords are Engine's. max_batch defaults to 64.")
      .def("__call__", embed, "images"_a.none(), "boxes"_a = nb::none(), nb::kw_only(),
           "channel_order"_a = "rgb",
           "Embeds the boxes of one frame, or without boxes each whole image.")
      .def(
          "get_features",
          [](const Embedder& self, nb::handle boxes, nb::handle frame) {
            return to_numpy(embed(self, frame, boxes, "bgr")["vectors"]);
          },
          "xyxys"_a, "img"_a, "BoxMOT's call: [n,D] vectors for the boxes of a BGR frame.")
      .def_prop_ro(
          "dimension",
          [](const Embedder& self) { return without_gil([&] { return self.dimension(); }); })
      .def_prop_ro("engine", [](const Embedder& self) { return self.engine(); })
      .def(
          "warm_up", [](const Embedder& self) { without_gil([&] { self.warm_up(); }); },
          "Builds and runs every batch size up to the largest.");
}

const Binding kEmbedderBinding(bind_embedder);

}  // namespace
}  // namespace foveal::python
