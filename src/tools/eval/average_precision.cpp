// COCO's average precision (AP) and average recall (AR), by the rules of pycocotools' COCOeval.
#include <algorithm>
#include <bitset>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/parallel.h"
#include "tools/eval/overlap.h"
#include "tools/eval/scoring.h"

namespace foveal::eval {
namespace {

constexpr double kNoScore = std::numeric_limits<double>::quiet_NaN();
constexpr std::size_t kThresholds = 10;
constexpr std::size_t kAt50 = 0;
constexpr std::size_t kAt75 = 5;
constexpr std::size_t kRecallLevels = 101;

/// 0.5, 0.55, ..., 0.95, rounded as NumPy's linspace rounds them.
constexpr double threshold_at(std::size_t index) {
  return index + 1 == kThresholds ? 0.95 : index * ((0.95 - 0.5) / (kThresholds - 1)) + 0.5;
}

struct SizeRange {
  std::string_view suffix;
  double least;
  double most;

  bool holds(double area) const { return area >= least && area <= most; }
};

constexpr std::array<SizeRange, 4> kSizes{{{"", 0, 1e10},
                                           {"_small", 0, 32 * 32},
                                           {"_medium", 32 * 32, 96 * 96},
                                           {"_large", 96 * 96, 1e10}}};

/// What became of a detection, with a bit for each size range and threshold. Where neither bit is
/// set, it is ignored.
struct Outcome {
  using Bits = std::bitset<kSizes.size() * kThresholds>;

  double score = 0;
  /// Among its image's detections of its class, from 0.
  std::size_t rank = 0;
  Bits is_right{};
  Bits is_wrong{};
};

using PerThreshold = std::array<double, kThresholds>;

double mean_of(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

/// The truth that a detection takes: the nearest that is free, and the later of two as near. An
/// ignored one serves only if no other does.
std::optional<std::size_t> best_truth(std::span<const double> overlap, double threshold,
                                      const std::vector<bool>& is_taken,
                                      const std::vector<bool>& is_ignored) {
  std::optional<std::size_t> best;
  const auto merit = [&](std::size_t truth) {
    return std::pair(!is_ignored[truth], overlap[truth]);
  };
  for (std::size_t truth = 0; truth < overlap.size(); ++truth) {
    if (overlap[truth] < threshold || is_taken[truth]) continue;
    if (!best || merit(truth) >= merit(*best)) best = truth;
  }
  return best;
}

class ClassScorer {
 public:
  ClassScorer(Kind kind, const Dataset& dataset, std::size_t most_scored)
      : kind_(kind), dataset_(dataset), most_scored_(most_scored) {}

  void score(std::vector<const Object*> found, std::vector<const Object*> truths,
             ClassScores& scores) {
    std::ranges::stable_sort(truths, {}, &Object::image);
    std::ranges::stable_sort(found, [](const Object* a, const Object* b) {
      return a->image != b->image ? a->image < b->image : a->score > b->score;
    });
    for (Objects rest = found; !rest.empty();) {
      const std::size_t image = rest[0]->image;
      const Objects own = std::ranges::equal_range(rest, image, {}, &Object::image);
      match(own.first(std::min(own.size(), most_scored_)),
            std::ranges::equal_range(truths, image, {}, &Object::image));
      rest = rest.subspan(own.size());
    }
    std::ranges::stable_sort(outcomes_, std::greater(), &Outcome::score);

    for (std::size_t size = 0; size < kSizes.size(); ++size) {
      if (kind_ == Kind::keypoints && kSizes[size].suffix == "_small") continue;
      const auto count = static_cast<std::size_t>(std::ranges::count_if(
          truths, [&](const Object* truth) { return !is_ignored(*truth, kSizes[size]); }));
      if (size == 0) scores.truths = count;
      summarize(size, count, scores);
    }
  }

 private:
  bool is_ignored(const Object& truth, const SizeRange& size) const {
    if (truth.is_crowd) return true;
    if (kind_ != Kind::keypoints) return !size.holds(truth.area);
    return !truth.has_labelled_keypoints || !size.holds(truth.area * dataset_.keypoint_area_share);
  }

  /// One image's detections take truths in turn, the highest score first.
  void match(Objects found, Objects truths) {
    const std::vector<double> table = overlaps(kind_, dataset_, found, truths);
    for (std::size_t rank = 0; rank < found.size(); ++rank) {
      outcomes_.push_back({found[rank]->score, rank});
    }
    const std::span<Outcome> outcomes = std::span(outcomes_).last(found.size());
    std::vector<bool> ignored(truths.size());
    std::vector<bool> taken;
    for (std::size_t size = 0; size < kSizes.size(); ++size) {
      for (std::size_t i = 0; i < truths.size(); ++i)
        ignored[i] = is_ignored(*truths[i], kSizes[size]);
      for (std::size_t step = 0; step < kThresholds; ++step) {
        const std::size_t bit = size * kThresholds + step;
        taken.assign(truths.size(), false);
        for (std::size_t i = 0; i < found.size(); ++i) {
          const auto row = std::span(table).subspan(i * truths.size(), truths.size());
          const std::optional<std::size_t> best =
              best_truth(row, threshold_at(step), taken, ignored);
          if (best) taken[*best] = !truths[*best]->is_crowd;
          if (best && ignored[*best]) continue;
          outcomes[i].is_right[bit] = best.has_value();
          outcomes[i].is_wrong[bit] = !best && kSizes[size].holds(found[i]->area);
        }
      }
    }
  }

  /// The best precision at each recall level or any higher recall.
  std::vector<double> precision_curve(std::size_t bit, std::size_t truths) const {
    std::vector<double> at_each_find;
    double counted = 0;
    for (const Outcome& outcome : outcomes_) {
      counted += outcome.is_right[bit] || outcome.is_wrong[bit] ? 1 : 0;
      if (outcome.is_right[bit]) at_each_find.push_back((at_each_find.size() + 1) / counted);
    }
    std::vector<double> curve(kRecallLevels);
    double best = 0;
    for (std::size_t level = kRecallLevels; level-- > 0;) {
      for (; !at_each_find.empty(); at_each_find.pop_back()) {
        if (static_cast<double>(at_each_find.size()) / truths < level * 0.01) break;
        best = std::max(best, at_each_find.back());
      }
      curve[level] = best;
    }
    return curve;
  }

  /// With only each image's `most` best detections.
  PerThreshold recalls(std::size_t size, std::size_t truths, std::size_t most) const {
    PerThreshold shares{};
    for (const Outcome& outcome : outcomes_) {
      if (outcome.rank >= most || outcome.is_right.none()) continue;
      for (std::size_t step = 0; step < kThresholds; ++step) {
        shares[step] += outcome.is_right[size * kThresholds + step] ? 1 : 0;
      }
    }
    for (double& share : shares) share = truths > 0 ? share / truths : kNoScore;
    return shares;
  }

  void summarize(std::size_t size, std::size_t truths, ClassScores& scores) const {
    PerThreshold precisions{};
    precisions.fill(kNoScore);
    for (std::size_t step = 0; step < kThresholds && truths > 0; ++step) {
      std::vector<double> curve = precision_curve(size * kThresholds + step, truths);
      precisions[step] = mean_of(curve);
      if (size == 0 && step == kAt50) scores.precision = std::move(curve);
    }
    const PerThreshold recall = recalls(size, truths, most_scored_);
    Metrics& metrics = scores.metrics;
    metrics[fmt::format("map{}", kSizes[size].suffix)] = mean_of(precisions);
    metrics[fmt::format("mar{}", kSizes[size].suffix)] = mean_of(recall);
    if (size != 0) return;
    metrics["map50"] = precisions[kAt50];
    metrics["map75"] = precisions[kAt75];
    if (kind_ == Kind::keypoints) {
      metrics["mar50"] = recall[kAt50];
      metrics["mar75"] = recall[kAt75];
    } else {
      metrics["mar_1"] = mean_of(recalls(size, truths, 1));
      metrics["mar_10"] = mean_of(recalls(size, truths, 10));
    }
  }

  Kind kind_;
  const Dataset& dataset_;
  std::size_t most_scored_;
  std::vector<Outcome> outcomes_;
};

/// Over the classes that have a value.
Metrics mean_metrics(const std::vector<ClassScores>& classes) {
  std::map<std::string, std::vector<double>> values;
  for (const ClassScores& scores : classes) {
    for (const auto& [name, value] : scores.metrics) {
      std::vector<double>& own = values[name];
      if (!std::isnan(value)) own.push_back(value);
    }
  }
  Metrics means;
  for (const auto& [name, own] : values) means[name] = own.empty() ? kNoScore : mean_of(own);
  return means;
}

void warn_of_dense_images(Kind kind, const Dataset& dataset, std::size_t most_scored) {
  std::map<std::pair<std::size_t, std::int64_t>, std::size_t> counts;
  std::size_t most = 0;
  for (const Object& truth : dataset.truths) {
    most = std::max(most, ++counts[{truth.image, truth.category}]);
  }
  if (most <= most_scored) return;
  log(LogLevel::warning,
      "{}: an image has {} objects of one class, but only its best {} detections are scored; raise "
      "max_scored and max_det (--max-scored, --max-det)",
      kind_name(kind), most, most_scored);
}

}  // namespace

Scores score_detections(Kind kind, const Dataset& dataset, std::span<const Object> found,
                        const std::vector<bool>& wanted, std::optional<int> max_scored) {
  const std::size_t most_scored = max_scored.value_or(kind == Kind::keypoints ? 20 : 100);
  if (!max_scored) warn_of_dense_images(kind, dataset, most_scored);
  const auto by_category = [&](std::span<const Object> objects) {
    std::vector<std::vector<const Object*>> lists(dataset.categories.size());
    for (const Object& object : objects) {
      if (object.category != kNoCategory) lists[object.category].push_back(&object);
    }
    return lists;
  };
  auto detections = by_category(found);
  auto truths = by_category(dataset.truths);

  Scores scores{std::string(kind_name(kind))};
  std::vector<std::size_t> scored;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i]) continue;
    scored.push_back(i);
    scores.classes.push_back({dataset.categories[i].id, dataset.categories[i].name});
  }
  parallel_for(scored.size(), [&](std::size_t i) {
    ClassScorer(kind, dataset, most_scored)
        .score(std::move(detections[scored[i]]), std::move(truths[scored[i]]), scores.classes[i]);
  });
  scores.metrics = mean_metrics(scores.classes);
  return scores;
}

}  // namespace foveal::eval
