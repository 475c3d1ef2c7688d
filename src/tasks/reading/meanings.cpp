// What a detector's scores and boxes mean: by the graph, else by its files, else by the probe.
#include <algorithm>
#include <utility>

#include "core/error.h"
#include "tasks/graph_thresholds.h"
#include "tasks/reading/observation.h"
#include "tasks/reading/readers.h"

namespace foveal::reading {
namespace {

constexpr std::int64_t kRtDetrQueries = 300;

class Meanings {
 public:
  Meanings(Evidence& evidence, const Arrangement& found, Reading& reading)
      : evidence_(evidence),
        found_(found),
        scores_(*found.scores),
        reading_(reading),
        is_query_(has_queries(evidence, found)) {}

  void settle() {
    const Role role = scores_.front().role;
    // These take their outputs' names and order from one exporter, whose loops hide the rest.
    const std::string_view usual = family_of(evidence_, found_, false);
    is_named_ = found_.class_ids &&
                (usual == "tensorflow" || usual == "torchvision" || usual == "faster-rcnn");
    probe_recipe_ = usual.empty() ? "torchvision" : usual;
    if (role == Role::probability || (is_named_ && role != Role::raw)) {
      settle_probabilities(role == Role::probability ? kGraph : kAssumed);
    } else {
      settle_unbounded_scores();
    }
    reading_.recipe = family_of(evidence_, found_, has_softmax_);
    if (reading_.recipe.empty()) {
      reading_.refusal = fmt::format(
          "the outputs {} fit several recipes; name one (--recipe): faster-rcnn, torchvision",
          evidence_.text());
      return;
    }
    if (has_softmax_ || found_.class_ids) reading_.set("multi_label", "false", kGraph);
    if (found_.class_ids) settle_first_class();
    if (found_.geometry.state == Geometry::State::decoded) {
      settle_traced_boxes();
    } else if (!is_named_) {
      settle_observed_boxes();
    }
    settle_suppression();
  }

 private:
  Observation observe(const Columns& columns) const {
    return {evidence_, columns.table, probe_recipe_};
  }

  void set_scores(std::string_view activation, std::string_view background, const char* source) {
    has_softmax_ = activation == "softmax" || background != "none";
    reading_.set_text("activation", activation, source);
    if (!found_.class_ids) set_background(background, source);
  }

  void set_background(std::string_view background, const char* source) {
    background_ = background;
    reading_.set_text("background", background, source);
  }

  static std::string_view background_at(std::optional<int> column) {
    return !column ? "none" : *column == 0 ? "first" : "last";
  }

  void settle_probabilities(const char* source) {
    set_scores("none", "none", source);
    const bool sums_to_one = scores_.count > 1 && !found_.objectness &&
                             scores_.front().formula.softmax_size() == scores_.count &&
                             !scores_.front().formula.has("Sigmoid");
    has_softmax_ = scores_.front().formula.softmax_size() > 0;
    if (!sums_to_one) return;
    // A softmax over all classes has one for "nothing here".
    if (is_query_) return set_background("last", kAssumed);
    if (has_ultraface_priors()) return set_background("first", kAssumed);
    const Observation seen = observe(scores_);
    if (seen.rows() == 0) {
      reading_.facts.erase("background");
      reading_.open["background"] = "one of the softmax's classes may be the background";
      return;
    }
    const auto column = seen.dominant_column(scores_.first, scores_.count, false);
    set_background(background_at(column), column ? kProbe : kAssumed);
  }

  /// Some families keep class 0 for the background, and their labels start at 1. Where the graph
  /// shows that 0 is a class like any other, that would move every name by one.
  void settle_first_class() {
    const TracedColumn& id = found_.class_ids->front();
    const TracedColumn& score = scores_.front();
    const bool is_index = id.role == Role::class_id || id.role == Role::position;
    if (!is_index || id.formula.at(0) != 0 || score.layer() == nullptr) return;
    const auto is_one_of = [&](std::int64_t classes) {
      return id.count == classes ||
             std::ranges::count(score.formula.terms(), classes, &Term::count) > 0;
    };
    const std::int64_t softmax = score.formula.softmax_size();
    const bool cuts_background = softmax > 1 && is_one_of(softmax - 1);
    // torchvision's RetinaNet has a sigmoid for the background too, as do COCO's own ids.
    const bool has_no_background =
        !has_softmax_ && reading_.recipe != "torchvision" && !is_one_of(kCocoColumns);
    if (!cuts_background && !has_no_background) return;
    set_background("none", kGraph);
    reading_.set("class_offset", "0", kGraph);
  }

  bool has_ultraface_priors() const {
    const auto cells = [&](int stride) { return vision::rows_of({stride, 1}, evidence_.canvas()); };
    return scores_.table.rows() == 3 * (cells(8) + cells(64)) + 2 * (cells(16) + cells(32));
  }

  /// The first DETR, and YOLOS, take a softmax with a last class for "no object". Every later one
  /// has reference points, and takes a sigmoid.
  bool settle_query_logits() {
    const Statements& stated = evidence_.statements();
    const std::string& type = stated.model_type;
    if (found_.geometry.has_references || evidence_.has_operator("GridSample")) {
      set_scores("sigmoid", "none", kGraph);
    } else if (type == "detr" || type == "yolos") {
      set_scores("softmax", "last", kConfig);
    } else if (stated.classes == scores_.count) {
      set_scores("sigmoid", "none", stated.classes_source);
    } else if (stated.classes == scores_.count - 1) {
      set_scores("softmax", "last", stated.classes_source);
    } else if (found_.geometry.state == Geometry::State::decoded) {
      set_scores("softmax", "last", kAssumed);
    } else {
      return false;
    }
    return true;
  }

  void settle_unbounded_scores() {
    const bool is_raw = scores_.front().role == Role::raw;
    const bool is_called_logits = evidence_.is_called(scores_.table.output(), {"logit"});
    const bool is_by_class = !found_.class_ids;
    if (is_query_ && is_by_class && (is_raw || is_called_logits) && settle_query_logits()) return;
    // These families train each class with a sigmoid of its own.
    const Lineage lineage = found_.geometry.lineage;
    if (is_raw && lineage != Lineage::unknown && lineage != Lineage::priors &&
        lineage != Lineage::darknet && !is_query_) {
      return set_scores("sigmoid", "none", kAssumed);
    }

    const Observation seen = observe(scores_);
    const auto [first, count] = std::pair(scores_.first, scores_.count);
    if (!is_called_logits && seen.are_probabilities(first, count) && (seen.rows() > 0 || !is_raw)) {
      const auto column = is_by_class ? seen.dominant_column(first, count, false) : std::nullopt;
      const bool is_background = column && seen.rows() >= 50;
      set_scores("none", background_at(is_background ? column : std::nullopt),
                 seen.rows() > 0 ? kProbe : kAssumed);
    } else if (seen.are_mostly_negative(first, count) ||
               (seen.rows() > 0 && count == 1 && is_raw)) {
      set_scores("sigmoid", "none", kProbe);
    } else if (const auto column = seen.dominant_column(first, count, true)) {
      set_scores("softmax", background_at(column), kProbe);
    } else if (is_query_ && is_called_logits) {
      const bool is_later = scores_.table.rows() == kRtDetrQueries;
      set_scores(is_later ? "sigmoid" : "softmax", is_later ? "none" : "last", kAssumed);
    } else {
      reading_.open["activation"] = fmt::format(
          "the scores in \"{}\" are not probabilities, and may want a sigmoid or a softmax",
          scores_.table.name());
    }
  }

  void set_units(bool are_fractions, const char* source) {
    const bool spans_image = builtin_recipe(reading_.recipe).rule.units == vision::BoxUnits::image;
    reading_.set_text("units",
                      !are_fractions ? "pixels"
                      : spans_image  ? "image"
                                     : "canvas",
                      source);
  }

  void settle_traced_boxes() {
    const Geometry& geometry = found_.geometry;
    if (geometry.coding.empty()) {
      reading_.open["coding"] =
          "the boxes are neither corners, nor a centre or a corner and a size";
    } else {
      reading_.set_text("coding", geometry.coding, geometry.is_coding_assumed ? kAssumed : kGraph);
    }
    reading_.set_text("order", geometry.is_y_first ? "yx" : "xy", kGraph);
    if (geometry.is_in_pixels || geometry.is_in_fractions) {
      set_units(geometry.is_in_fractions, kGraph);
    } else {
      reading_.open["units"] = fmt::format(
          "the boxes run to {:.4g} across an input of {}x{}, and count neither pixels nor "
          "fractions from its top left corner",
          geometry.extent, evidence_.canvas().height, evidence_.canvas().width);
    }
  }

  void settle_observed_boxes() {
    const Columns& best = found_.objectness ? *found_.objectness : scores_;
    const std::int64_t best_row =
        observe(best).best_row(best.first + (background_ == "first" ? 1 : 0),
                               best.count - (background_ == "none" ? 0 : 1));
    const ObservedBoxes seen(observe(found_.boxes), found_.boxes.first, best_row,
                             evidence_.canvas());
    if (!seen.are_fractions) {
      for (const char* key : {"coding", "units"})
        reading_.open[key] =
            "the graph hides its boxes' arithmetic, and the probe picture gave none";
      return;
    }
    set_units(*seen.are_fractions, kProbe);
    const bool is_raw_head = !found_.class_ids && (is_query_ || found_.is_packed());
    const std::string_view usual = is_raw_head ? "centre" : "corners";
    if (seen.codings.size() == 1) {
      reading_.set_text("coding", seen.codings[0], kProbe);
    } else if (seen.allows(usual) || (!found_.class_ids && seen.allows("centre"))) {
      reading_.set_text("coding", seen.allows(usual) ? usual : "centre", kAssumed);
    } else {
      reading_.open["coding"] = seen.codings.empty() ? "the probe picture's boxes fit no coding"
                                                     : fmt::format("the boxes may be coded as {}",
                                                                   fmt::join(seen.codings, " or "));
    }
    if (seen.is_y_first) {
      reading_.set_text("order", *seen.is_y_first ? "yx" : "xy", kProbe);
    } else if (!vision::is_planar(evidence_.input().layout)) {
      reading_.open["order"] = "a model from TensorFlow may give y before x";
    }
  }

  void settle_suppression() {
    const ScoreOutput output{static_cast<std::size_t>(scores_.table.output()), found_.is_packed()};
    const bool is_traced = scores_.front().layer() != nullptr;
    const bool has_nms = find_graph_thresholds(evidence_.model().graph(), output).has_nms;
    if (is_query_ || (has_nms && (found_.is_picked() || !is_traced))) {
      reading_.set_text("nms", "none", kGraph);
    } else if (evidence_.statements().is_end_to_end && found_.is_picked()) {
      reading_.set_text("nms", "none", kMetadata);
    } else if (is_traced) {
      // An NMS-free head takes its best pairs of box and class. After any other TopK, NMS is to do.
      const bool takes_pairs = found_.is_picked() && found_.class_ids &&
                               found_.class_ids->front().role != Role::class_id;
      reading_.set_text("nms", takes_pairs ? "none" : "exact",
                        found_.is_picked() ? kAssumed : kGraph);
    } else if (!has_nms && !is_named_ && !found_.boxes.front().formula.has(kPick) &&
               found_.geometry.state == Geometry::State::decoded) {
      // The scores are hidden, but every cell still has its box.
      reading_.set_text("nms", "exact", kGraph);
    }
  }

  Evidence& evidence_;
  const Arrangement& found_;
  const Columns& scores_;
  Reading& reading_;
  bool is_query_;
  bool is_named_ = false;
  bool has_softmax_ = false;
  std::string_view background_ = "none";
  std::string_view probe_recipe_;
};

}  // namespace

void settle_meanings(Evidence& evidence, const Arrangement& found, Reading& reading) {
  Meanings(evidence, found, reading).settle();
}

}  // namespace foveal::reading
