// A classifier's top-1 and top-5 accuracy.
#include <algorithm>
#include <limits>

#include "tools/eval/scoring.h"

namespace foveal::eval {
namespace {

struct Tally {
  std::size_t images = 0;
  std::size_t first = 0;
  std::size_t in_five = 0;

  void add(std::size_t rank) {
    ++images;
    first += rank == 0 ? 1 : 0;
    in_five += rank < 5 ? 1 : 0;
  }

  /// NaN for no images.
  Metrics metrics() const {
    const double all = images > 0 ? images : std::numeric_limits<double>::quiet_NaN();
    return {{"top1", first / all}, {"top5", in_five / all}};
  }
};

}  // namespace

Scores score_classifier(const Dataset& dataset, std::span<const Object> found,
                        const std::vector<bool>& wanted) {
  std::vector<std::vector<std::int64_t>> guesses(dataset.images.size());
  for (const Object& guess : found) guesses[guess.image].push_back(guess.category);

  Tally whole;
  std::vector<Tally> tallies(dataset.categories.size());
  for (const Object& truth : dataset.truths) {
    if (!wanted[truth.category]) continue;
    const std::vector<std::int64_t>& own = guesses[truth.image];
    const auto right = std::ranges::find(own, truth.category);
    const std::size_t rank = right == own.end() ? SIZE_MAX : right - own.begin();
    whole.add(rank);
    tallies[truth.category].add(rank);
  }

  Scores scores{std::string(kind_name(Kind::classification)), whole.metrics()};
  for (std::size_t i = 0; i < tallies.size(); ++i) {
    const Category& category = dataset.categories[i];
    if (!wanted[i]) continue;
    scores.classes.push_back({category.id, category.name, tallies[i].images, tallies[i].metrics()});
  }
  return scores;
}

}  // namespace foveal::eval
