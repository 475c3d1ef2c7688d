// Chooses among matchings by the detections themselves: one that lies on a truth is a vote for its
// class being that truth's category.
#include <algorithm>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "tools/eval/class_matching.h"
#include "tools/eval/overlap.h"
#include "tools/eval/scoring.h"

namespace foveal::eval {
namespace {

constexpr double kConfidentScore = 0.25;
constexpr double kVotingOverlap = 0.5;
/// Fewer may be chance.
constexpr std::size_t kEnoughVotes = 5;

/// How often each class lies on each category.
using Votes = std::map<std::int64_t, std::map<std::int64_t, std::size_t>>;

/// Each truth has one vote, from the best detection on it.
Votes count_votes(const Dataset& dataset, std::span<const Object> found, Kind kind) {
  std::vector<std::vector<const Object*>> confident(dataset.images.size());
  for (const Object& object : found) {
    if (object.score >= kConfidentScore || kind == Kind::classification) {
      confident[object.image].push_back(&object);
    }
  }
  Votes votes;
  for (const Object& truth : dataset.truths) {
    if (truth.is_crowd) continue;
    const std::vector<const Object*>& own = confident[truth.image];
    const std::vector<double> overlap = overlaps(kind, dataset, own, std::array{&truth});
    const Object* best = nullptr;
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (overlap[i] < kVotingOverlap) continue;
      if (best == nullptr || own[i]->score > best->score) best = own[i];
    }
    if (best != nullptr) ++votes[best->category][truth.category];
  }
  return votes;
}

std::int64_t category_in(const ClassMatching& matching, std::int64_t label) {
  const auto found = matching.table.find(label);
  return found == matching.table.end() ? kNoCategory : found->second;
}

/// The votes for `matching` that are not also for `other`.
std::size_t votes_for(const ClassMatching& matching, const ClassMatching& other,
                      const Votes& votes) {
  std::size_t count = 0;
  for (const auto& [label, categories] : votes) {
    const auto own = categories.find(category_in(matching, label));
    if (own != categories.end() && own->first != category_in(other, label)) count += own->second;
  }
  return count;
}

/// Refuses a convention that most votes are against, or nearly all of one class's.
void check_convention(const ClassMatching& matching, const Dataset& dataset, const Votes& votes) {
  const auto refuse = [&](const std::string& why) {
    fail(
        "the classes have no names to match with those of {}, and they do not go {}: {}. Name them "
        "(--labels)",
        dataset.name, matching.how, why);
  };
  std::size_t all = 0;
  for (const auto& [label, categories] : votes) {
    std::size_t own = 0;
    for (const auto& [category, count] : categories) own += count;
    all += own;
    // A class that the dataset lacks can only ever lie on another.
    const std::int64_t matched = category_in(matching, label);
    if (matched == kNoCategory || categories.contains(matched)) continue;
    for (const auto& [category, count] : categories) {
      if (count < kEnoughVotes || 5 * count < 4 * own) continue;
      refuse(fmt::format("class {} would be \"{}\", but it finds \"{}\"", label,
                         printable(dataset.categories[matched].name),
                         printable(dataset.categories[category].name)));
    }
  }
  const std::size_t agreeing = votes_for(matching, {}, votes);
  if (all >= kEnoughVotes && 2 * agreeing < all) {
    refuse(
        fmt::format("only {} of {} objects that are found would have their class", agreeing, all));
  }
}

}  // namespace

ClassMatching choose_matching(std::vector<ClassMatching> possible, const ModelClasses& model,
                              const Dataset& dataset, std::span<const Object> found, Kind kind) {
  if (possible.size() == 1 && possible[0].is_stated) return std::move(possible[0]);
  std::set<std::int64_t> seen;
  for (const Object& object : found) seen.insert(object.category);
  const auto explains_all = [&](const ClassMatching& matching) {
    const auto is_known = [&](std::int64_t label) { return matching.table.contains(label); };
    return model.count > 0 || std::ranges::all_of(seen, is_known);
  };
  // Results may have categories that the truth lacks, which pycocotools passes over.
  std::erase_if(possible, [&](const ClassMatching& matching) {
    const auto is_known = [&](std::int64_t label) { return matching.table.contains(label); };
    return !explains_all(matching) && !(matching.is_stated && std::ranges::any_of(seen, is_known));
  });
  if (possible.empty()) {
    fail("the classes run from {} to {}, which does not fit the {} of {}. Name them (--labels)",
         *seen.begin(), *seen.rbegin(), dataset.categories.size(), dataset.name);
  }

  const Votes votes = count_votes(dataset, found, kind);
  const ClassMatching* best = possible.data();
  for (const ClassMatching& rival : possible) {
    // What the format states gives way only to a clear majority.
    const std::size_t held = votes_for(*best, rival, votes);
    const std::size_t needed =
        best->is_stated ? 3 * held + (explains_all(*best) ? kEnoughVotes : 1) : held + 1;
    if (votes_for(rival, *best, votes) >= needed) best = &rival;
  }
  if (!best->is_stated) {
    check_convention(*best, dataset, votes);
    log(LogLevel::warning, "no names settle the classes, so they are matched {}", best->how);
  }
  return *best;
}

}  // namespace foveal::eval
