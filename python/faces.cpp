#include "foveal/faces.h"

#include <iterator>

#include "pickling.h"
#include "result.h"
#include "result_stream.h"

namespace foveal::python {
namespace {

nb::object points_of(const Face& owner, const std::vector<std::array<float, 2>>& points) {
  if (points.empty()) return nb::none();
  return numpy_view(points.data(), DType::f32, {std::ssize(points), 2}, nb::find(owner));
}

std::vector<std::array<float, 2>> points_in(nb::handle array) {
  const auto values = values_in<float>(array);
  std::vector<std::array<float, 2>> points(values.size() / 2);
  for (std::size_t i = 0; i < points.size(); ++i) points[i] = {values[2 * i], values[2 * i + 1]};
  return points;
}

Face face_from(const nb::tuple& state) {
  const auto box = values_in<float>(state[0]);
  Face face{.box = {box.at(0), box.at(1), box.at(2), box.at(3)},
            .score = nb::cast<float>(state[1]),
            .points = points_in(state[2]),
            .landmarks = points_in(state[3]),
            .quality = nb::cast<std::optional<float>>(state[4]),
            .vector = values_in<float>(state[5]),
            .mask = nb::cast<std::optional<float>>(state[7])};
  if (const nb::object attributes = state[6]; !attributes.is_none()) {
    for (const auto& [name, value] : nb::cast<nb::dict>(attributes)) {
      face.attributes[nb::cast<std::string>(name)] = nb::cast<float>(value);
    }
  }
  return face;
}

void bind_face(nb::module_& module) {
  nb::class_<Face> type(module, "Face",
                        "One face. What a stage gives is None if the pack lacks it.");
  bind_pickling(type,
                {"box", "score", "points", "landmarks", "quality", "vector", "attributes", "mask"},
                face_from);
  type.def_prop_ro(
          "box",
          [](const Face& self) { return numpy_view(&self.box, DType::f32, {4}, nb::find(self)); },
          "[4] float32: x1, y1, x2, y2 in image pixels.")
      .def_ro("score", &Face::score)
      .def_prop_ro(
          "points", [](const Face& self) { return points_of(self, self.points); },
          "[5,2] float32: eyes, nose and mouth corners, with the image's left first.")
      .def_prop_ro(
          "landmarks", [](const Face& self) { return points_of(self, self.landmarks); },
          "[n,2] float32.")
      .def_ro("quality", &Face::quality)
      .def_prop_ro(
          "vector",
          [](const Face& self) -> nb::object {
            if (self.vector.empty()) return nb::none();
            return numpy_view(self.vector.data(), DType::f32, {std::ssize(self.vector)},
                              nb::find(self));
          },
          "[D] float32 of length 1, to compare by cosine.")
      .def_prop_ro(
          "attributes",
          [](const Face& self) -> nb::object {
            if (self.attributes.empty()) return nb::none();
            nb::dict values;
            for (const auto& [name, value] : self.attributes) values[to_str(name)] = value;
            return values;
          },
          "Numbers by name.")
      .def_ro("mask", &Face::mask, "The probability of a mask.")
      .def("__repr__", [](const Face& self) {
        return fmt::format("<foveal.Face scoring {:.2f} at ({:.0f}, {:.0f}, {:.0f}, {:.0f})>",
                           self.score, self.box.x1, self.box.y1, self.box.x2, self.box.y2);
      });
}

/// Moves the keywords <stage>_recipe and <stage>_max_batch_size into `own`, and reads the rest.
Options split_keywords(const nb::kwargs& keywords, FaceOptions& own) {
  constexpr std::string_view kRecipe = "_recipe";
  constexpr std::string_view kBatch = "_max_batch_size";
  const nb::dict rest;
  for (const auto& [key, value] : keywords) {
    const auto name = nb::cast<std::string>(key);
    if (!name.ends_with(kRecipe) && !name.ends_with(kBatch)) {
      rest[key] = value;
    } else if (value.is_none()) {
      continue;
    } else if (std::filesystem::path recipe;
               name.ends_with(kRecipe) && nb::try_cast(value, recipe)) {
      own.recipes[name.substr(0, name.size() - kRecipe.size())] = recipe.string();
    } else if (int size = 0; name.ends_with(kBatch) && nb::try_cast(value, size)) {
      own.max_batch_sizes[name.substr(0, name.size() - kBatch.size())] = size;
    } else {
      throw nb::type_error(fmt::format("{} cannot be {}", name, nb::repr(value).c_str()).c_str());
    }
  }
  return to_options(nb::borrow<nb::kwargs>(rest));
}

void bind_faces(nb::module_& module) {
  bind_face(module);
  nb::class_<FacePipeline> type(module, "FacePipeline",
                                "Finds faces and describes each. Threads may share it.");
  bind_stream(type, [](const Result& found) { return nb::cast(to_faces(found)); });
  type.def(
          "__init__",
          [](FacePipeline* self, const std::filesystem::path& pack,
             const std::optional<std::string>& variant, std::optional<float> conf,
             std::optional<float> iou, std::optional<int> max_det, const nb::kwargs& keywords) {
            FaceOptions own{
                .variant = variant.value_or(""), .conf = conf, .iou = iou, .max_det = max_det};
            const Options options = split_keywords(keywords, own);
            without_gil([&] { new (self) FacePipeline(pack, own, options); });
          },
          "pack"_a, nb::kw_only(), "variant"_a = nb::none(), "conf"_a = nb::none(),
          "iou"_a = nb::none(), "max_det"_a = nb::none(), "options"_a,
          "What is None comes from the pack. Other keywords are <stage>_recipe, "
          "<stage>_max_batch_size, and Engine's.")
      .def(
          "__call__",
          [](const FacePipeline& self, nb::handle images, std::string_view channel_order) {
            return call_on(images, channel_order, self);
          },
          "images"_a.none(), nb::kw_only(), "channel_order"_a = "rgb",
          "A list of faces for one image, and a list of those for a sequence.")
      .def(
          "predict",
          [](const FacePipeline& self, nb::handle images, std::string_view channel_order) {
            return call_on(images, channel_order, [&](auto all) { return self.predict(all); });
          },
          "images"_a.none(), nb::kw_only(), "channel_order"_a = "rgb",
          "The same as a Result for each image, with a row for each face.")
      .def_prop_ro(
          "schema", [](const FacePipeline&) { return schema_dict(FacePipeline::schema()); },
          "Every column that a pack can give.")
      .def_prop_ro("stages", [](const FacePipeline& self) { return self.stages(); })
      .def_prop_ro("device", [](const FacePipeline& self) { return self.device().str(); })
      .def(
          "warm_up", [](const FacePipeline& self) { without_gil([&] { self.warm_up(); }); },
          "Builds and runs every stage's batch sizes.");
}

const Binding kFacesBinding(bind_faces);

}  // namespace
}  // namespace foveal::python
