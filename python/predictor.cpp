// Predictor, and Detector, which differs in its results' class and in detect_on_device.
#include <nanobind/stl/variant.h>

#include <variant>

#include "foveal/detector.h"
#include "foveal/unstable/fail.h"
#include "result.h"
#include "result_stream.h"

namespace foveal::python {
namespace {

Predictor predictor_of(const Predictor& predictor) { return predictor; }
Predictor predictor_of(const Detector& detector) { return detector.predictor(); }

template <class Model, class ItsResult>
nb::class_<Model> bind_model(nb::module_& module, const char* name, const char* doc) {
  nb::class_<Model> type(module, name, doc);
  bind_stream(type, [](const Result& found) { return nb::cast(ItsResult{found}); });
  return type
      .def(
          "__init__",
          [](Model* self, const std::filesystem::path& model,
             const std::optional<std::filesystem::path>& recipe, std::optional<float> conf,
             std::optional<float> iou, std::optional<int> max_det,
             const std::optional<NamesOrFile>& labels, const std::optional<OneOrTwoSides>& imgsz,
             const std::optional<OneOrMoreClasses>& classes, const nb::kwargs& keywords) {
            PredictorOptions own{.recipe = recipe.value_or("").string(),
                                 .conf = conf,
                                 .iou = iou,
                                 .max_det = max_det,
                                 .imgsz = as_list("imgsz", imgsz),
                                 .classes = as_list("classes", classes)};
            if (labels && labels->index() == 0) own.labels = std::get<0>(*labels);
            if (labels && labels->index() == 1) own.labels_file = std::get<1>(*labels).string();
            const Options options = to_options(keywords);
            without_gil([&] { new (self) Model(model.string(), own, options); });
          },
          "model"_a, nb::kw_only(), "recipe"_a = nb::none(), "conf"_a = nb::none(),
          "iou"_a = nb::none(), "max_det"_a = nb::none(), "labels"_a = nb::none(),
          "imgsz"_a = nb::none(), "classes"_a = nb::none(), "options"_a,
          "What is None comes from the recipe. Other keywords are Engine's.")
      .def(
          "__call__",
          [](const Model& self, nb::handle images, std::string_view channel_order,
             std::optional<float> conf, std::optional<float> iou, std::optional<int> max_det) {
            return call_on(images, channel_order, [&](std::span<const Image> all) {
              std::vector<ItsResult> results;
              for (Result& result : predictor_of(self)(all, Thresholds{conf, iou, max_det}))
                results.push_back({std::move(result)});
              return results;
            });
          },
          "images"_a.none(), nb::kw_only(), "channel_order"_a = "rgb", "conf"_a = nb::none(),
          "iou"_a = nb::none(), "max_det"_a = nb::none(),
          "One result for one image, and a list for a sequence or an [N,H,W,C] array. Thresholds "
          "hold for this call alone.")
      .def_prop_ro("schema",
                   [](const Model& self) { return schema_dict(predictor_of(self).schema()); })
      .def_prop_ro("labels",
                   [](const Model& self) { return text_list(predictor_of(self).schema().labels); })
      .def_prop_ro("task", [](const Model& self) { return predictor_of(self).task(); })
      .def_prop_ro("recipe", [](const Model& self) { return to_str(self.recipe()); })
      .def_prop_ro("engine", [](const Model& self) { return self.engine(); })
      .def(
          "warm_up", [](const Model& self) { without_gil([&] { self.warm_up(); }); },
          "Builds and runs every batch size up to the largest.");
}

nb::tuple detect_on_device(const Detector& detector, nb::handle image,
                           std::string_view channel_order) {
  const Images given(image, channel_order);
  if (!given.single()) fail("got a sequence of images; expected one");
  const Image& source = given.all().front();
  DeviceDetections found = without_gil([&] { return detector.detect_on_device(source); });
  const bool in_place = found.image.data == source.data && nb::hasattr(image, "__dlpack__");
  return nb::make_tuple(DetectionsResult{std::move(found.result)},
                        in_place ? nb::borrow(image) : to_python(found.image),
                        to_python(found.boxes));
}

void bind_predictor(nb::module_& module) {
  bind_model<Predictor, Result>(
      module, "Predictor",
      "Runs any model on images, as its recipe's task says. Threads may share it.");
  bind_model<Detector, DetectionsResult>(module, "Detector",
                                         "Finds objects in images. Threads may share it.")
      .def("detect_on_device", &detect_on_device, "image"_a.none(), nb::kw_only(),
           "channel_order"_a = "rgb",
           "Returns (detections, image, boxes), the last two on the device for a next stage.");
}

const Binding kPredictorBinding(bind_predictor);

}  // namespace
}  // namespace foveal::python
