#include "foveal/nms.h"

#include "arrays.h"

namespace foveal::python {
namespace {

/// PyTorch's module if `array` is one of its tensors, else None. It is never imported for this.
nb::object torch_if_tensor(nb::handle array) {
  nb::object torch = nb::module_::import_("sys").attr("modules").attr("get")("torch");
  if (torch.is_none() || !nb::isinstance(array, torch.attr("Tensor"))) return nb::none();
  return torch;
}

nb::tuple suppress(nb::handle boxes, nb::handle scores, nb::handle anchors,
                   const NmsOptions& options) {
  const auto read = [](std::string_view name, nb::handle array) {
    return with_context(name, [&] { return Inputs().tensor(array); });
  };
  const Tensor box_tensor = read("boxes", boxes);
  const Tensor score_tensor = read("scores", scores);
  std::optional<Tensor> anchor_tensor;
  if (!anchors.is_none()) anchor_tensor = read("anchors", anchors);
  const NmsResult result =
      without_gil([&] { return efficient_nms(box_tensor, score_tensor, options, anchor_tensor); });

  const nb::object torch = torch_if_tensor(boxes);
  const auto convert = [&](const Tensor& tensor) {
    nb::object array = to_python(tensor);
    if (torch.is_none()) return array;
    return torch.attr(tensor.device().is_cuda() ? "from_dlpack" : "from_numpy")(array);
  };
  return nb::make_tuple(convert(result.count), convert(result.boxes), convert(result.scores),
                        convert(result.classes));
}

void bind_nms(nb::module_& module) {
  constexpr NmsOptions kDefaults;
  module.def(
      "efficient_nms",
      [](nb::handle boxes, nb::handle scores, nb::handle anchors, float score_threshold,
         float iou_threshold, int max_output_boxes, int background_class, int score_activation,
         int box_coding, int class_agnostic) {
        return suppress(boxes, scores, anchors,
                        {score_threshold, iou_threshold, max_output_boxes, background_class,
                         score_activation != 0, box_coding, class_agnostic != 0});
      },
      "boxes"_a, "scores"_a, "anchors"_a = nb::none(), nb::kw_only(),
      "score_threshold"_a = kDefaults.score_threshold, "iou_threshold"_a = kDefaults.iou_threshold,
      "max_output_boxes"_a = kDefaults.max_output_boxes,
      "background_class"_a = kDefaults.background_class,
      "score_activation"_a = kDefaults.score_activation, "box_coding"_a = kDefaults.box_coding,
      "class_agnostic"_a = kDefaults.class_agnostic,
      "EfficientNMS_TRT alone: returns (count, boxes, scores, classes), of the inputs' kind.");
}

const Binding kNmsBinding(bind_nms);

}  // namespace
}  // namespace foveal::python
