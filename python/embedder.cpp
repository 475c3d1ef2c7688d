#include "foveal/embedder.h"

#include <algorithm>
#include <iterator>

#include "arrays.h"
#include "core/error.h"
#include "pickling.h"
#include "result_stream.h"

namespace foveal::python {
namespace {

nb::object flags_of(const Embeddings& embeddings) {
  const Tensor flags(DType::boolean, {std::ssize(embeddings.valid)});
  std::ranges::copy(embeddings.valid, flags.values<bool>().begin());
  return to_numpy(flags);
}

Embeddings embed(const Embedder& embedder, nb::handle images, nb::handle boxes,
                 std::string_view channel_order) {
  const Images given(images, channel_order);
  if (boxes.is_none()) return without_gil([&] { return embedder(given.all()); });
  if (!given.single()) fail("boxes belong to one frame, but a sequence of images came");
  const Tensor rows = Inputs().tensor(boxes);
  return without_gil([&] { return embedder(given.all()[0], rows); });
}

Embeddings embeddings_from(const nb::tuple& state) {
  const Tensor vectors = Inputs().tensor(state[0]);
  const auto valid = values_in<int>(state[1]);
  if (vectors.shape().size() != 2 || vectors.shape()[0] != std::ssize(valid)) {
    fail("expected a flag for each vector");
  }
  return {make_tensor(to_vector<float>(vectors), vectors.shape()), {valid.begin(), valid.end()}};
}

void bind_embedder(nb::module_& module) {
  nb::class_<Embeddings> type(module, "Embeddings", "A row for each box, in order.");
  bind_rows(type, {"vectors", "valid"}, embeddings_from);
  type.def_prop_ro(
          "vectors", [](const Embeddings& self) { return to_numpy(self.vectors); },
          "[n,D] float32. Each row has length 1.")
      .def_prop_ro("valid", flags_of,
                   "[n] bool. False for a box that is empty, outside the frame or not finite; its "
                   "row is the vector of a black crop.")
      .def("__len__", [](const Embeddings& self) { return self.size(); })
      .def("__repr__", [](const Embeddings& self) {
        return fmt::format("<foveal.Embeddings of shape {}>", self.vectors.shape());
      });

  nb::class_<Embedder>(module, "Embedder",
                       "Turns parts of images into vectors. Threads may share it.")
      .def(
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
            return to_numpy(embed(self, frame, boxes, "bgr").vectors);
          },
          "xyxys"_a, "img"_a, "BoxMOT's call: [n,D] vectors for the boxes of a BGR frame.")
      .def(
          "stream",
          [](const Embedder& self, nb::handle inputs, std::string_view decoder, bool keep_images) {
            const std::vector<std::string> sources = to_sources(inputs);
            const StreamOptions options = to_stream_options(decoder, keep_images);
            return to_iterator(without_gil([&] { return stream(self, sources, options); }),
                               [](Embeddings found) { return nb::cast(std::move(found)); });
          },
          "inputs"_a, nb::kw_only(), "decoder"_a = "auto", "keep_images"_a = false,
          "Embeds each whole image of files, folders, patterns, lists and videos, in order.")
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
