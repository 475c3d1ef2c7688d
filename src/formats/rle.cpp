#include "formats/rle.h"

#include <numeric>
#include <utility>

#include "core/error.h"

namespace foveal {
namespace {

// From the fourth run on, the text holds a run's difference from the one two back. A number is
// written in two's complement, five bits to a character and the lowest first.
constexpr std::size_t kFirstDifference = 3;
constexpr int kGroupBits = 5;
constexpr int kGroupMask = 31;
constexpr int kSignBit = 16;
constexpr int kMoreFollow = 32;
constexpr int kLongestNumberBits = 35;

}  // namespace

std::string compress_runs(std::span<const std::uint32_t> runs) {
  std::string counts;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    std::int64_t number = std::int64_t{runs[i]} - (i >= kFirstDifference ? runs[i - 2] : 0);
    for (; number < -kSignBit || number >= kSignBit; number >>= kGroupBits) {
      counts += static_cast<char>('0' + kMoreFollow + (number & kGroupMask));
    }
    counts += static_cast<char>('0' + (number & kGroupMask));
  }
  return counts;
}

Runs expand_runs(std::string_view counts) {
  Runs runs;
  std::int64_t number = 0;
  int bits = 0;
  for (const char character : counts) {
    const int group = character - '0';
    if (group < 0 || group >= 2 * kMoreFollow || bits == kLongestNumberBits) {
      fail("the mask's counts are not COCO's compressed RLE");
    }
    number |= std::int64_t{group & kGroupMask} << bits;
    bits += kGroupBits;
    if (group >= kMoreFollow) continue;
    if ((group & kSignBit) != 0) number -= std::int64_t{1} << bits;
    if (runs.size() >= kFirstDifference) number += runs[runs.size() - 2];
    if (!std::in_range<std::uint32_t>(number)) fail("the mask's counts hold a run of {}", number);
    runs.push_back(static_cast<std::uint32_t>(number));
    number = 0;
    bits = 0;
  }
  if (bits != 0) fail("the mask's counts are cut short");
  return runs;
}

void check_runs(std::span<const std::uint32_t> runs, std::int64_t pixels) {
  const std::int64_t total = std::accumulate(runs.begin(), runs.end(), std::int64_t{0});
  if (total != pixels) fail("the mask's counts add up to {} pixels, not {}", total, pixels);
}

}  // namespace foveal
