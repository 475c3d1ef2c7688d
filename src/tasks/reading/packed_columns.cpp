// Which columns of a detector's one output hold its scores, class, keypoints, angle and masks.
#include <algorithm>
#include <utility>

#include "core/error.h"
#include "tasks/reading/readers.h"

namespace foveal::reading {
namespace {

/// Extras are the last columns unless a key says otherwise, and `columns` leaves those out.
constexpr std::string_view kLastExtra = "extra";

/// Gives each column of a packed output its part.
class PackedColumns {
 public:
  PackedColumns(const Evidence& evidence, Arrangement& found, Reading& reading)
      : evidence_(evidence),
        found_(found),
        reading_(reading),
        table_(found.boxes.table),
        parts_(table_.width()) {}

  void arrange() {
    take(found_.boxes.first, 4, "box");
    take_coefficients();
    take_angle();
    for (int column = 0; column < table_.width() && !has_keypoints_; ++column)
      take_keypoints(column);
    take_scores();
    if (!found_.scores) return;
    take_ids();
    if (const auto left = std::ranges::find(parts_, ""); left != parts_.end()) {
      reading_.open["class_count"] =
          fmt::format("column {} of \"{}\" is not a box, a score, a class, a keypoint or a mask's",
                      left - parts_.begin(), table_.name());
    }
    write_columns();
  }

 private:
  bool is_free(int column) const { return column < table_.width() && parts_[column].empty(); }
  void take(int first, int count, std::string_view part) {
    std::fill_n(parts_.begin() + first, count, part);
  }

  void take_extra(int first, int count, const std::string& column_key) {
    const bool is_last = first + count == table_.width();
    take(first, count, is_last ? kLastExtra : "skip");
    if (!is_last) reading_.set(column_key, std::to_string(first), kGraph);
  }

  void take_coefficients() {
    const std::optional<int> prototypes = find_prototypes(evidence_, table_);
    if (!prototypes) return;
    const auto count = static_cast<int>(evidence_.shape(*prototypes)[1]);
    const int first = table_.width() - count;
    for (int column = first; column < table_.width(); ++column) {
      const TracedColumn& traced = table_.column(column);
      // YOLACT's have been through a tanh.
      if (!is_free(column) || !traced.is_from_layers()) return;
    }
    take(first, count, kLastExtra);
    reading_.set_text("mask_kind", "prototypes", kGraph);
    reading_.set_text("masks", evidence_.name(*prototypes), kGraph);
  }

  /// A rotated box's centre is an offset that is turned by its angle.
  void take_angle() {
    const Formula& centre = found_.boxes.front().formula;
    for (int column = 0; centre.has("Cos") && column < table_.width(); ++column) {
      const TracedColumn& traced = table_.column(column);
      if (!is_free(column) || !traced.is_from_layers() || !centre.reads(*traced.layer())) continue;
      take_extra(column, 1, "angle_column");
      reading_.set("rotated", "true", kGraph);
      return;
    }
  }

  void take_keypoints(int first) {
    const TracedColumn& x = table_.column(first);
    const auto is_alike = [&](int column) {
      return is_free(column) && table_.column(column).role == x.role &&
             table_.column(column).has_same_layer(x);
    };
    const auto starts_point = [&](int column) {
      return is_free(column) && is_point(table_, column, found_.geometry, evidence_.canvas());
    };
    if ((first > 0 && is_alike(first - 1)) || !starts_point(first)) return;
    const bool has_score = is_free(first + 2) && table_.column(first + 2).has_same_layer(x) &&
                           !starts_point(first + 2);
    const int size = has_score ? 3 : 2;
    int end = first;
    while (is_free(end + size - 1) && is_alike(end)) end += size;
    take_extra(first, end - first, "keypoints_column");
    has_keypoints_ = true;
    reading_.set("keypoint_shape", fmt::format("[{}, {}]", (end - first) / size, size), kGraph);
    if (has_score && table_.column(first + 2).role == Role::raw) {
      reading_.set_text("keypoint_activation", "sigmoid", kGraph);
    }
  }

  /// The first run of free columns that have this role.
  Columns run_of(Role role) const {
    const auto fits = [&](int column) {
      return is_free(column) && table_.column(column).role == role;
    };
    Columns run{table_, 0, 0};
    while (run.first < table_.width() && !fits(run.first)) ++run.first;
    while (fits(run.first + run.count)) ++run.count;
    return run;
  }

  void take_scores() {
    Columns scores = run_of(Role::probability);
    if (scores.count == 0) scores = run_of(Role::raw);
    if (scores.count == 0) return;
    if (scores.count > 1) {
      // The best score, or the objectness that the others have been multiplied by.
      const TracedColumn& front = scores.front();
      const TracedColumn& next = table_.column(scores.first + 1);
      const bool is_repeat = (front.formula.has("ReduceMax") && !next.formula.has("ReduceMax")) ||
                             (front.layer() != nullptr &&
                              front.formula.leaves().size() < next.formula.leaves().size() &&
                              next.formula.reads(*front.layer()));
      if (is_repeat || has_objectness(scores)) {
        take(scores.first, 1, is_repeat ? "skip" : "objectness");
        if (!is_repeat) found_.objectness = Columns{table_, scores.first};
        scores = {table_, scores.first + 1, scores.count - 1};
      }
    }
    take(scores.first, scores.count, "scores");
    // A face detector has its points between its objectness and its class.
    if (const Columns later = run_of(Role::probability);
        later.count > 0 && scores.count == 1 && !found_.objectness && has_keypoints_) {
      take(scores.first, 1, "objectness");
      found_.objectness = std::exchange(scores, later);
      take(scores.first, scores.count, "scores");
    }
    found_.scores = scores;
  }

  bool has_objectness(const Columns& scores) {
    const std::int64_t classes = evidence_.statements().classes;
    if (const auto shown = starts_with_objectness(scores, found_.boxes, found_.geometry.lineage)) {
      // Two classes may have a layer each. Only the model's own word outweighs its graph.
      const bool is_own = std::string_view(evidence_.statements().classes_source) == kMetadata;
      return *shown && !(scores.count == 2 && classes == 2 && is_own);
    }
    if (classes != scores.count && classes != scores.count - 1) {
      reading_.open["columns"] = fmt::format("column {} of \"{}\" may be the objectness or a class",
                                             scores.first, table_.name());
    }
    source_ = evidence_.statements().classes_source;
    return classes == scores.count - 1;
  }

  void take_ids() {
    for (int column = 0; column < table_.width(); ++column) {
      const TracedColumn& traced = table_.column(column);
      const bool is_number = traced.role == Role::constant || traced.role > Role::computed;
      if (!is_free(column) || !is_number) continue;
      // The labels of torchvision and TensorFlow are constants, of which the NMS picks.
      const bool is_class = is_class_id(traced, found_.boxes) ||
                            (traced.role == Role::constant && traced.formula.has(kPick) &&
                             column > found_.boxes.first);
      const bool is_wanted = is_class && found_.scores->count == 1 && !found_.class_ids;
      take(column, 1, is_wanted ? "class" : "skip");
      if (is_wanted) found_.class_ids = Columns{table_, column};
    }
    if (found_.scores->count == 1 && !found_.class_ids) {
      found_.class_ids = class_ids_beside(evidence_, found_.boxes, -1);
    }
  }

  void write_columns() {
    const Columns& scores = *found_.scores;
    // One class's scores are followed by its id, if the model has any.
    const bool has_one_score =
        found_.class_ids || (scores.count == 1 && is_constant(scores.first + 1));
    if (has_one_score) take(scores.first, 1, "score");
    if (has_one_score && !found_.class_ids) {
      take(scores.first + 1, 1, "class");
      found_.class_ids = Columns{table_, scores.first + 1};
    }
    std::vector<std::string_view> names;
    for (const std::string_view part : parts_) {
      const bool goes_on =
          !names.empty() && names.back() == part && (part == "box" || part == "scores");
      if (!goes_on && part != kLastExtra) names.push_back(part.empty() ? "skip" : part);
    }
    while (!has_one_score && names.back() == "skip") names.pop_back();
    reading_.set("columns", fmt::format("{}", names), source_);
    reading_.set_text("layout", table_.is_columns_first() ? "columns_first" : "rows_first", kGraph);
    if (!has_one_score) reading_.set("class_count", std::to_string(scores.count), source_);
  }

  bool is_constant(int column) const {
    return column < table_.width() && table_.column(column).role == Role::constant;
  }

  const Evidence& evidence_;
  Arrangement& found_;
  Reading& reading_;
  const Table& table_;
  /// Empty for a column that has none yet.
  std::vector<std::string_view> parts_;
  bool has_keypoints_ = false;
  const char* source_ = kGraph;
};

}  // namespace

void arrange_packed(const Evidence& evidence, Arrangement& found, Reading& reading) {
  PackedColumns(evidence, found, reading).arrange();
}

std::optional<bool> starts_with_objectness(const Columns& scores, const Columns& boxes,
                                           Lineage lineage) {
  const TracedColumn& front = scores.front();
  const TracedColumn& last = scores.table.column(scores.first + scores.count - 1);
  if (front.layer() == nullptr || last.layer() == nullptr) return std::nullopt;
  if (front.formula.leaves().size() > 1) return false;
  if (!front.has_same_layer(last))
    return scores.table.column(scores.first + 1).has_same_layer(last);
  if ((front.formula.softmax_size() > 0) != (last.formula.softmax_size() > 0)) return true;
  if (!front.has_same_layer(boxes.front()) || lineage == Lineage::distribution) return false;
  // One layer gives it all. From Darknet on, an anchor's fifth channel is its objectness.
  if (lineage != Lineage::yolov5 && lineage != Lineage::darknet) return std::nullopt;
  return front.layer()->index.at(1) - boxes.front().layer()->index.at(1) <= 4;
}

std::optional<int> find_prototypes(const Evidence& evidence, const Table& table) {
  for (int output = 0; output < evidence.outputs(); ++output) {
    const Shape& shape = evidence.shape(output);
    if (output != table.output() && shape.size() == 4 && shape[1] > 1 &&
        shape[1] <= table.width() - 5) {
      return output;
    }
  }
  return std::nullopt;
}

}  // namespace foveal::reading
