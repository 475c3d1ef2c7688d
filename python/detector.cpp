#include "foveal/detector.h"

#include <nanobind/stl/variant.h>

#include <iterator>
#include <variant>

#include "arrays.h"
#include "core/error.h"
#include "pickling.h"
#include "result_stream.h"
#include "tasks/boxes.h"

namespace foveal::python {
namespace {

using NamesOrFile = std::variant<std::vector<std::string>, std::filesystem::path>;

static_assert(sizeof(Box) == 4 * sizeof(float));

template <class T>
nb::object column(const Detections& owner, const std::vector<T>& values, DType dtype,
                  Shape row = {}) {
  row.insert(row.begin(), std::ssize(values));
  return numpy_view(values.data(), dtype, row, nb::find(owner));
}

Detections detections_from(const nb::tuple& state) {
  Detections found{boxes_in(box_rows(Inputs().tensor(state[0]))), values_in<float>(state[1]),
                   values_in<int>(state[2])};
  if (found.scores.size() != found.size() || found.classes.size() != found.size()) {
    fail("expected a score and a class for each box");
  }
  return found;
}

void bind_detections(nb::module_& module) {
  nb::class_<Detections> type(module, "Detections", "What one image holds, best score first.");
  bind_rows(type, {"boxes", "scores", "classes"}, detections_from);
  type.def_prop_ro(
          "boxes", [](const Detections& self) { return column(self, self.boxes, DType::f32, {4}); },
          "[n,4] float32: x1, y1, x2, y2 in image pixels.")
      .def_prop_ro(
          "scores", [](const Detections& self) { return column(self, self.scores, DType::f32); },
          "[n] float32.")
      .def_prop_ro(
          "classes", [](const Detections& self) { return column(self, self.classes, DType::i32); },
          "[n] int32.")
      .def("__len__", [](const Detections& self) { return self.size(); })
      .def("__repr__", [](const Detections& self) {
        return fmt::format("<foveal.Detections of classes {}>", self.classes);
      });
}

nb::tuple detect_on_device(const Detector& detector, nb::handle image,
                           std::string_view channel_order) {
  const Images given(image, channel_order);
  if (!given.single()) fail("got a sequence of images; expected one");
  const Image& source = given.all().front();
  DeviceDetections found = without_gil([&] { return detector.detect_on_device(source); });
  const bool in_place = found.image.data == source.data && nb::hasattr(image, "__dlpack__");
  return nb::make_tuple(std::move(found.detections),
                        in_place ? nb::borrow(image) : to_python(found.image),
                        to_python(found.boxes));
}

void bind_detector(nb::module_& module) {
  bind_detections(module);
  nb::class_<Detector>(module, "Detector", "Finds objects in images. Threads may share it.")
      .def(
          "__init__",
          [](Detector* self, const std::filesystem::path& model,
             const std::optional<std::filesystem::path>& recipe, std::optional<float> conf,
             std::optional<float> iou, std::optional<int> max_det,
             const std::optional<NamesOrFile>& labels, const nb::kwargs& keywords) {
            DetectorOptions own{.recipe = recipe.value_or("").string(),
                                .conf = conf,
                                .iou = iou,
                                .max_det = max_det};
            if (labels && labels->index() == 0) own.labels = std::get<0>(*labels);
            if (labels && labels->index() == 1) own.labels_file = std::get<1>(*labels).string();
            const Options options = to_options(keywords);
            without_gil([&] { new (self) Detector(model.string(), own, options); });
          },
          "model"_a, nb::kw_only(), "recipe"_a = nb::none(), "conf"_a = nb::none(),
          "iou"_a = nb::none(), "max_det"_a = nb::none(), "labels"_a = nb::none(), "options"_a,
          "What is None comes from the recipe. Other keywords are Engine's.")
      .def(
          "__call__",
          [](const Detector& self, nb::handle images, std::string_view channel_order) {
            const Images given(images, channel_order);
            std::vector<Detections> results = without_gil([&] { return self(given.all()); });
            return given.single() ? nb::cast(std::move(results.front()))
                                  : nb::cast(std::move(results));
          },
          "images"_a.none(), nb::kw_only(), "channel_order"_a = "rgb",
          "One result for one image, and a list for a sequence or an [N,H,W,C] array.")
      .def("detect_on_device", &detect_on_device, "image"_a.none(), nb::kw_only(),
           "channel_order"_a = "rgb",
           "Returns (detections, image, boxes), the last two on the device for a next stage.")
      .def(
          "stream",
          [](const Detector& self, nb::handle inputs, std::string_view decoder, bool keep_images) {
            const std::vector<std::string> sources = to_sources(inputs);
            const StreamOptions options = to_stream_options(decoder, keep_images);
            return to_iterator(without_gil([&] { return stream(self, sources, options); }),
                               [](Detections found) { return nb::cast(std::move(found)); });
          },
          "inputs"_a, nb::kw_only(), "decoder"_a = "auto", "keep_images"_a = false,
          "Iterates over the frames of files, folders, patterns, lists and videos, in order.")
      .def_prop_ro("labels",
                   [](const Detector& self) {
                     nb::list labels;
                     for (const std::string& label : self.labels()) labels.append(to_str(label));
                     return labels;
                   })
      .def_prop_ro("recipe", [](const Detector& self) { return to_str(self.recipe()); })
      .def_prop_ro("engine", [](const Detector& self) { return self.engine(); })
      .def(
          "warm_up", [](const Detector& self) { without_gil([&] { self.warm_up(); }); },
          "Builds and runs every batch size up to the largest.");
}

const Binding kDetectorBinding(bind_detector);

}  // namespace
}  // namespace foveal::python
