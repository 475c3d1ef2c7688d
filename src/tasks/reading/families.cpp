// A detector's family, which says how it is usually fed. The network's own head tells more of that
// than the tail that an exporter gave it.
#include <algorithm>

#include "tasks/model_outputs.h"
#include "tasks/reading/readers.h"
#include "tasks/side_inputs.h"
#include "vision/efficient_nms.h"

namespace foveal::reading {
namespace {

bool has_output(const Evidence& evidence, std::string_view word) {
  for (int output = 0; output < evidence.outputs(); ++output) {
    if (evidence.is_called(output, {word})) return true;
  }
  return false;
}

/// torchvision's models start by taking the mean from the picture, and resize it themselves.
bool prepares_its_own_input(const Evidence& evidence) {
  const Graph& graph = evidence.model().graph();
  std::vector<bool> reached(graph.values.size());
  reached[graph.inputs[evidence.input().index]] = true;
  for (const Node& node : graph.nodes) {
    const auto is_reached = [&](ValueId id) { return id != kNoValue && reached[id]; };
    if (node.is("Shape") || std::ranges::none_of(node.inputs, is_reached)) continue;
    if (is_any(&node, {"Conv", "ConvInteger", "QLinearConv", "Add", "Mul", "Div"})) return false;
    if (is_any(&node, {"Sub", "Resize"})) return true;
    for (const ValueId id : node.outputs) {
      if (id != kNoValue) reached[id] = true;
    }
  }
  return false;
}

/// PP-YOLOE+ and RT-DETR take pixels / 255. Paddle's other detectors take ImageNet's levels.
std::string_view paddle_family(const Evidence& evidence, const Arrangement& found) {
  const auto is_depthwise = [](const Node& node) {
    return node.is("Conv") && node.get_int("group", 1) > 1;
  };
  const Lineage lineage = found.geometry.lineage;
  const bool is_picodet = lineage == Lineage::distribution && evidence.has_operator("Sqrt") &&
                          std::ranges::any_of(evidence.graph().nodes, is_depthwise);
  return is_picodet || lineage == Lineage::darknet || lineage == Lineage::priors ? "paddle-imagenet"
                                                                                 : "paddle";
}

std::string_view query_family(const Evidence& evidence, const Arrangement& found,
                              bool has_softmax) {
  const std::string& type = evidence.statements().model_type;
  // Only LW-DETR and RF-DETR scale their reference boxes with no sigmoid.
  const Formula& size = found.boxes.table.column(found.boxes.first + 2).formula;
  if (type == "rf_detr" || type == "lw_detr" || (size.has("Exp") && !size.has("Log"))) {
    return "rf-detr";
  }
  if (has_softmax) return "detr";
  if (found.is_packed()) return found.class_ids ? "rt-detr-end-to-end" : "rt-detr";
  if (found.class_ids) return "rt-detr-deploy";
  if (type.starts_with("rt_detr") || type == "d_fine") return "rt-detr-logits";
  const bool is_earlier = takes_side_input(evidence.model().graph(), SideInput::mask) ||
                          type.ends_with("detr") || found.scores->count == kCocoColumns ||
                          (found.geometry.has_references && !evidence.has_operator("GridSample"));
  return is_earlier ? "deformable-detr" : "rt-detr-logits";
}

/// These are all fed as Ultralytics feeds a model, and differ in their thresholds.
std::string_view yolo_family(const Evidence& evidence, const Arrangement& found) {
  if (evidence.has_operator(vision::kEfficientNms)) return "efficient-nms";
  const bool is_final = found.is_picked() || found.boxes.table.rows() < 0;
  if (!found.is_packed()) return is_final && found.class_ids ? "efficient-nms" : "boxes-scores";
  if (is_final) return found.boxes.first == 1 ? "yolov7-nms" : "end-to-end";
  return found.objectness || found.geometry.lineage == Lineage::yolov5 ? "yolov5" : "yolov8";
}

}  // namespace

bool has_queries(const Evidence& evidence, const Arrangement& found) {
  if (found.geometry.lineage != Lineage::unknown) return found.geometry.lineage == Lineage::queries;
  const std::string& type = evidence.statements().model_type;
  return type.find("detr") != std::string::npos || type == "d_fine" || type == "yolos" ||
         evidence.has_operator("GridSample") ||
         evidence.is_called(found.scores->table.output(), {"logits"}) ||
         takes_side_input(evidence.model().graph(), SideInput::width_height);
}

std::string_view family_of(const Evidence& evidence, const Arrangement& found, bool has_softmax) {
  if (takes_side_input(evidence.model().graph(), SideInput::scale)) {
    return paddle_family(evidence, found);
  }
  if (has_queries(evidence, found)) return query_family(evidence, found, has_softmax);

  const Lineage lineage = found.geometry.lineage;
  const bool is_planar = vision::is_planar(evidence.input().layout);
  const bool has_its_names =
      has_output(evidence, "detection_boxes") && has_output(evidence, "num_detections");
  if (found.geometry.is_y_first ? has_its_names || lineage == Lineage::priors
                                : has_its_names && !is_planar && lineage == Lineage::unknown) {
    return "tensorflow";
  }
  if (lineage == Lineage::yolox) return "yolox-decoded";
  if (lineage == Lineage::darknet) return "darknet";
  if (lineage == Lineage::distribution || lineage == Lineage::yolov5) {
    return yolo_family(evidence, found);
  }

  if (found.class_ids && found.boxes.table.width() == 5) return "mmdeploy";
  if (found.class_ids && !found.is_packed() && !found.boxes.table.has_batch()) {
    if (prepares_its_own_input(evidence)) return "torchvision";
    if (!vision::has_batch_axis(evidence.input().layout)) return "faster-rcnn";
    if (lineage != Lineage::distances) return "";
  }
  if (!found.class_ids && has_softmax) return "ultraface";
  return lineage == Lineage::priors ? "ssd" : yolo_family(evidence, found);
}

}  // namespace foveal::reading
