#include <algorithm>
#include <unordered_map>

#include "backends/cuda/plan/plan.h"
#include "core/shape.h"

namespace foveal::cuda {
namespace {

constexpr std::int64_t kAlignment = 256;
/// A step that writes this much fills the GPU alone. Running others beside it would gain little,
/// and would keep all their buffers live together.
constexpr std::size_t kLargeStepBytes = std::size_t{20} << 20;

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
  note(plan.steps.size(), plan.tail_inputs, false);
  return lifetimes;
}

/// Sets Step::after, and returns the steps that are sure to be complete before each one. The tail
/// counts as a last step.
std::vector<StepSet> order_steps(Plan& plan, const std::vector<Lifetime>& lifetimes, bool overlap) {
  const auto count = static_cast<int>(plan.steps.size());
  std::vector<StepSet> needs(count + 1, StepSet(count));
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

  std::vector<bool> is_barrier(count + 1, true);
  for (int step = 0; step < count && overlap; ++step) {
    is_barrier[step] = plan.steps[step].host ||
                       std::ranges::any_of(plan.steps[step].writes(), [](const View& view) {
                         return view.count() * size_of(view.dtype) >= kLargeStepBytes;
                       });
  }
  std::vector<StepSet> before(count + 1, StepSet(count));
  for (int step = 0; step <= count; ++step) {
    for (int earlier = step - 1; earlier >= 0; --earlier) {
      if (before[step].has(earlier)) continue;
      if (!needs[step].has(earlier) && !is_barrier[step] && !is_barrier[earlier]) continue;
      before[step].add(earlier);
      before[step].add_all(before[earlier]);
      if (step < count) plan.steps[step].after.push_back(earlier);
    }
  }
  return before;
}

struct Block {
  Buffer* buffer;
  StepSet users;
  /// The steps that are complete before any of its users starts.
  StepSet preceded_by;

  bool can_share_with(const Block& other) const {
    return preceded_by.includes(other.users) || other.preceded_by.includes(users);
  }
  std::size_t end() const { return buffer->offset + buffer->bytes; }
};

}  // namespace

void schedule(Plan& plan, const Optimizations& enabled) {
  const std::vector<Lifetime> lifetimes = find_accesses(plan);
  const std::vector<StepSet> before =
      order_steps(plan, lifetimes, enabled.has(Optimization::overlap));

  std::vector<Block> blocks;
  for (const auto& [buffer, accesses] : lifetimes) {
    if (buffer->kind != Buffer::Kind::arena) continue;
    Block block{buffer, StepSet(plan.steps.size()), before[accesses[0].step]};
    for (const Access& access : accesses) {
      block.users.add(access.step);
      block.preceded_by.keep_only(before[access.step]);
    }
    blocks.push_back(std::move(block));
  }

  // Largest first, each in the lowest gap that its rivals leave. Memory is shared only between
  // buffers that the data's own order separates, so reuse never costs an overlap of branches.
  std::ranges::stable_sort(blocks, std::greater{}, [](const Block& b) { return b.buffer->bytes; });
  std::vector<const Block*> by_offset;
  plan.arena_bytes = 0;
  for (Block& block : blocks) {
    block.buffer->offset = 0;
    for (const Block* rival : by_offset) {
      if (rival->buffer->offset >= block.end()) break;
      if (enabled.has(Optimization::reuse_memory) && block.can_share_with(*rival)) continue;
      block.buffer->offset = std::max<std::size_t>(
          block.buffer->offset, round_up(static_cast<std::int64_t>(rival->end()), kAlignment));
    }
    const auto offset_of = [](const Block* placed) { return placed->buffer->offset; };
    by_offset.insert(std::ranges::upper_bound(by_offset, block.buffer->offset, {}, offset_of),
                     &block);
    plan.arena_bytes = std::max(plan.arena_bytes, block.end());
  }
}

}  // namespace foveal::cuda
