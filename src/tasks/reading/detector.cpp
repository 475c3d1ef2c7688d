// Finds a detector's boxes among its outputs.
#include <algorithm>
#include <functional>

#include "core/error.h"
#include "tasks/reading/readers.h"

namespace foveal::reading {
namespace {

using State = Geometry::State;

/// A box follows at most an image's index, a class and a score, or else it comes last.
constexpr int kLatestBox = 3;

struct BoxCandidate {
  Columns boxes;
  Geometry geometry;
  int merit = 0;
};

/// The graph shows nothing of these four columns, and enough of the others.
bool is_hidden_box(const Table& table, int first) {
  const auto is_hidden = [&](int column) {
    return table.column(column).role == Role::unknown || table.column(column).is_from_layers();
  };
  if (table.width() == 4) return table.column(0).role <= Role::computed;
  return is_hidden(first) && is_hidden(first + 3) && (first == 0 || !is_hidden(first - 1)) &&
         (first + 4 == table.width() || !is_hidden(first + 4));
}

int merit_of(const Evidence& evidence, const Columns& boxes, const Geometry& geometry) {
  const int output = boxes.table.output();
  int merit = geometry.state == State::decoded ? 16 : 0;
  if (evidence.is_called(output, {"score", "logit", "conf", "label"})) merit -= 20;
  if (evidence.is_called(output, {"box", "dets"})) merit += 4;
  if (evidence.is_called(output, {"raw", "enc_", "aux", "reference"})) merit -= 8;
  if (geometry.lineage != Lineage::queries && boxes.front().formula.has(kPick)) merit += 2;
  return merit + (geometry.is_coding_assumed ? 0 : 1);
}

/// The best first.
std::vector<BoxCandidate> find_boxes(Evidence& evidence) {
  std::vector<BoxCandidate> found;
  for (const int output : evidence.candidates()) {
    for (const Table& table : box_tables(evidence, output)) {
      for (int first = 0; first + 4 <= table.width(); ++first) {
        if (first > kLatestBox) first = table.width() - 4;
        const Columns boxes{table, first, 4};
        const Geometry geometry = trace_geometry(table, first, evidence.canvas());
        const bool may_be_box =
            geometry.state == State::undecoded ? table.width() == 4 : is_hidden_box(table, first);
        if (geometry.state != State::decoded && !may_be_box) continue;
        found.push_back({boxes, geometry, merit_of(evidence, boxes, geometry)});
        if (geometry.state == State::decoded && !geometry.is_coding_assumed) break;
      }
    }
  }
  std::ranges::stable_sort(found, std::greater(), &BoxCandidate::merit);
  return found;
}

/// Whether another output has the boxes of other cells, which would go unreported.
bool has_other_levels(const std::vector<BoxCandidate>& all, const BoxCandidate& chosen) {
  std::int64_t others = 0;
  for (const BoxCandidate& other : all) {
    const Table& table = other.boxes.table;
    const bool is_level = other.geometry.state == chosen.geometry.state &&
                          table.width() == chosen.boxes.table.width() &&
                          other.geometry.lineage != Lineage::queries &&
                          table.rows() != chosen.boxes.table.rows();
    if (is_level) others += table.rows();
  }
  return !chosen.boxes.front().formula.has(kPick) && others > 0 &&
         others != chosen.boxes.table.rows();
}

void note_unread(const Evidence& evidence, Reading& reading) {
  for (int output = 0; output < evidence.outputs(); ++output) {
    const auto is_named = [&](const auto& fact) {
      return fact.second.value == toml_string(evidence.name(output));
    };
    const Shape& shape = evidence.shape(output);
    const bool is_extra = evidence.is_called(output, {"mask", "proto", "keypoint", "kpt", "landm",
                                                      "pose", "angle"}) ||
                          (shape.size() == 4 && (shape[3] == 2 || shape[3] == 3));
    if (is_extra && evidence.outputs() > 1 && std::ranges::none_of(reading.facts, is_named)) {
      reading.unread.push_back(evidence.name(output));
    }
  }
}

}  // namespace

std::vector<Table> box_tables(Evidence& evidence, int output) {
  const Shape& shape = evidence.shape(output);
  const auto rank = static_cast<int>(shape.size());
  std::vector<Table> tables;
  if (rank < 2) return tables;
  if (shape.back() >= 4) tables.emplace_back(evidence, output, rank - 1);
  if (rank > 2 && shape[1] >= 4) {
    tables.emplace(shape[1] < shape.back() ? tables.begin() : tables.end(), evidence, output, 1);
  }
  return tables;
}

std::optional<Reading> read_detector(Evidence& evidence) {
  if (std::optional<Reading> levels = read_levels(evidence)) return levels;
  const std::vector<BoxCandidate> candidates = find_boxes(evidence);
  for (const BoxCandidate& candidate : candidates) {
    Reading reading{.task_source = kGraph};
    const auto found = arrange(evidence, candidate.boxes, candidate.geometry, reading);
    if (!found) continue;
    const std::string& name = candidate.boxes.table.name();
    if (candidate.geometry.state == State::undecoded) {
      return Reading{.refusal = fmt::format(
                         "the boxes in \"{}\" are offsets from anchors, which are not in the "
                         "graph; export the model with its boxes decoded",
                         name)};
    }
    if (!found->class_ids && has_other_levels(candidates, candidate)) {
      return Reading{.refusal = fmt::format(
                         "the outputs {} hold the boxes of each level apart; export the model with "
                         "them joined",
                         evidence.text())};
    }
    settle_meanings(evidence, *found, reading);
    note_unread(evidence, reading);
    return reading;
  }
  return read_known_layout(evidence);
}

}  // namespace foveal::reading
