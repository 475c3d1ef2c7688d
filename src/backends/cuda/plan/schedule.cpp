#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "backends/cuda/plan/plan.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

constexpr std::int64_t kAlignment = 256;
/// Up to this size, an arena grows to let branches run side by side. Past it, steps are large
/// enough to fill the GPU, and branches overlap only where that takes no more memory.
constexpr std::size_t kSmallArenaBytes = std::size_t{64} << 20;

class StepSet {
 public:
  explicit StepSet(std::size_t steps) : words_(steps / 64 + 1) {}

  void add(std::size_t step) { words_[step / 64] |= std::uint64_t{1} << step % 64; }
  bool has(std::size_t step) const { return (words_[step / 64] >> step % 64 & 1) != 0; }
  void add_all(const StepSet& other) {
    for (std::size_t word = 0; word < words_.size(); ++word) words_[word] |= other.words_[word];
  }
  void keep_only(const StepSet& other) {
    for (std::size_t word = 0; word < words_.size(); ++word) words_[word] &= other.words_[word];
  }
  bool includes(const StepSet& other) const {
    for (std::size_t word = 0; word < words_.size(); ++word) {
      if ((other.words_[word] & ~words_[word]) != 0) return false;
    }
    return true;
  }

 private:
  std::vector<std::uint64_t> words_;
};

struct Access {
  int step;
  View view;
  bool writes;
};

struct Lifetime {
  Buffer* buffer;
  std::vector<Access> accesses;
};

/// By buffer, in order of first use. Constants have none.
std::vector<Lifetime> find_accesses(const Plan& plan) {
  std::vector<Lifetime> lifetimes;
  std::unordered_map<const Buffer*, std::size_t> places;
  const auto note = [&](std::size_t step, const std::vector<View>& views, bool writes) {
    for (const View& view : views) {
      if (view.buffer->kind == Buffer::Kind::constant) continue;
      const auto [place, added] = places.try_emplace(view.buffer.get(), lifetimes.size());
      if (added) lifetimes.push_back({view.buffer.get()});
      lifetimes[place->second].accesses.push_back({static_cast<int>(step), view, writes});
    }
  };
  for (std::size_t step = 0; step < plan.steps.size(); ++step) {
    note(step, plan.steps[step].reads(), false);
    note(step, plan.steps[step].writes(), true);
  }
  note(plan.steps.size(), plan.eager_inputs, false);
  return lifetimes;
}

/// For each step, the earlier ones that it shares data with. The eager segment counts as a last
/// step.
std::vector<StepSet> find_needs(const Plan& plan, const std::vector<Lifetime>& lifetimes) {
  std::vector<StepSet> needs(plan.steps.size() + 1, StepSet(plan.steps.size()));
  for (const Lifetime& lifetime : lifetimes) {
    for (const Access& late : lifetime.accesses) {
      for (const Access& early : lifetime.accesses) {
        if (early.step < late.step && (early.writes || late.writes) &&
            early.view.may_overlap(late.view)) {
          needs[late.step].add(early.step);
        }
      }
    }
  }
  return needs;
}

/// Sets Step::after, and returns the steps that are sure to be complete before each one.
std::vector<StepSet> order_steps(Plan& plan, const std::vector<StepSet>& needs, bool overlap) {
  const auto count = static_cast<int>(plan.steps.size());
  const auto is_barrier = [&](int step) {
    return !overlap || step == count || plan.steps[step].host;
  };
  std::vector<StepSet> before(count + 1, StepSet(count));
  for (int step = 0; step <= count; ++step) {
    if (step < count) plan.steps[step].after.clear();
    for (int earlier = step - 1; earlier >= 0; --earlier) {
      if (before[step].has(earlier)) continue;
      if (!needs[step].has(earlier) && !is_barrier(step) && !is_barrier(earlier)) continue;
      before[step].add(earlier);
      before[step].add_all(before[earlier]);
      if (step < count) plan.steps[step].after.push_back(earlier);
    }
  }
  return before;
}

struct ArenaBlock {
  const Lifetime* lifetime;
  StepSet users;
  /// The steps that are complete before any of its users starts.
  StepSet preceded_by;

  Buffer& buffer() const { return *lifetime->buffer; }
  std::size_t end() const { return buffer().offset + buffer().bytes; }
  /// It comes first in the order of the steps.
  bool ends_before(const ArenaBlock& other) const {
    return lifetime->accesses.back().step < other.lifetime->accesses.front().step;
  }
  /// The data's own order keeps the two apart, on every branch.
  bool is_apart_from(const ArenaBlock& other) const {
    return preceded_by.includes(other.users) || other.preceded_by.includes(users);
  }
};

std::vector<ArenaBlock> find_blocks(const std::vector<Lifetime>& lifetimes,
                                    const std::vector<StepSet>& before) {
  std::vector<ArenaBlock> blocks;
  for (const Lifetime& lifetime : lifetimes) {
    if (lifetime.buffer->kind != Buffer::Kind::arena) continue;
    ArenaBlock block{&lifetime, StepSet(before.size() - 1), before[lifetime.accesses[0].step]};
    for (const Access& access : lifetime.accesses) {
      block.users.add(access.step);
      block.preceded_by.keep_only(before[access.step]);
    }
    blocks.push_back(std::move(block));
  }
  return blocks;
}

/// Puts each block in the lowest gap that its rivals leave, and returns the arena's size. One of
/// under `small` bytes costs no overlap of branches, if there is room for that within `budget`.
std::size_t place(const std::vector<ArenaBlock>& blocks, std::size_t small, std::size_t budget,
                  bool reuse) {
  std::vector<const ArenaBlock*> by_offset;
  std::size_t arena_bytes = 0;
  for (const ArenaBlock& block : blocks) {
    std::size_t& offset = block.buffer().offset;
    const auto find_gap = [&](const auto& can_share) {
      offset = 0;
      for (const ArenaBlock* rival : by_offset) {
        if (rival->buffer().offset >= block.end()) break;
        if (reuse && can_share(*rival)) continue;
        offset = std::max<std::size_t>(
            offset, round_up(static_cast<std::int64_t>(rival->end()), kAlignment));
      }
      return block.end() <= budget;
    };
    if (block.buffer().bytes >= small ||
        !find_gap([&](const ArenaBlock& rival) { return block.is_apart_from(rival); })) {
      find_gap([&](const ArenaBlock& rival) {
        return block.ends_before(rival) || rival.ends_before(block);
      });
    }
    const auto offset_of = [](const ArenaBlock* placed) { return placed->buffer().offset; };
    by_offset.insert(std::ranges::upper_bound(by_offset, offset, {}, offset_of), &block);
    arena_bytes = std::max(arena_bytes, block.end());
  }
  return arena_bytes;
}

/// Sorts the blocks into the order that packs them best, and returns the least arena for them. No
/// one order is best for all networks.
std::size_t sort_for_packing(std::vector<ArenaBlock>& blocks, bool reuse) {
  std::vector<ArenaBlock> best;
  std::size_t least = SIZE_MAX;
  for (const double power : {0.0, 0.5, 1.0, 2.0}) {
    std::ranges::stable_sort(blocks, std::greater{}, [power](const ArenaBlock& block) {
      const std::vector<Access>& accesses = block.lifetime->accesses;
      return static_cast<double>(block.buffer().bytes) *
             std::pow(accesses.back().step - accesses.front().step + 1, power);
    });
    if (const std::size_t bytes = place(blocks, 0, 0, reuse); bytes < least) {
      least = bytes;
      best = blocks;
    }
    if (least <= kSmallArenaBytes) break;
  }
  blocks = std::move(best);
  return least;
}

/// A block's users wait for those of every earlier block in its memory.
void add_needs_of_reuse(const std::vector<ArenaBlock>& blocks, std::vector<StepSet>& needs) {
  for (const ArenaBlock& late : blocks) {
    for (const ArenaBlock& early : blocks) {
      if (!early.ends_before(late) || early.end() <= late.buffer().offset ||
          late.end() <= early.buffer().offset)
        continue;
      for (const Access& access : late.lifetime->accesses) needs[access.step].add_all(early.users);
    }
  }
}

}  // namespace

void schedule(Plan& plan, const Optimizations& enabled) {
  const bool overlap = enabled.has(Optimization::overlap);
  const bool reuse = enabled.has(Optimization::reuse_memory);
  const std::vector<Lifetime> lifetimes = find_accesses(plan);
  std::vector<StepSet> needs = find_needs(plan, lifetimes);
  std::vector<ArenaBlock> blocks = find_blocks(lifetimes, order_steps(plan, needs, overlap));

  const std::size_t budget = std::max(sort_for_packing(blocks, reuse), kSmallArenaBytes);
  // It ends, since with no small block the places are those that set the budget.
  for (std::size_t small = budget;; small /= 2) {
    plan.arena_bytes = place(blocks, small, budget, reuse);
    if (plan.arena_bytes <= budget) break;
  }
  add_needs_of_reuse(blocks, needs);
  order_steps(plan, needs, overlap);
}

}  // namespace foveal::cuda
