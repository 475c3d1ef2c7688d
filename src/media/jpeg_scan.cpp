#include "media/jpeg_scan.h"

#include <endian.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <string>

namespace foveal::media {
namespace {

constexpr int kFirstRestart = 0xD0;
constexpr int kEndMarker = 0xD9;
constexpr int kBlockSize = 64;
constexpr int kLookupBits = 11;
/// More than the longest block, so that the end of the data needs checking only between blocks.
constexpr std::size_t kPadding = 512;

/// The effect of one or more codes, each with the value that follows it.
struct Step {
  /// Added to `advance` by the code that ends a block early.
  static constexpr std::uint8_t kEnd = 128;

  std::uint8_t bits = 0;
  /// Coefficients passed. The default overruns any block, and so stands for an invalid code.
  std::uint8_t advance = kBlockSize;
};

/// Looks up the codes at the top of a word.
class Table {
 public:
  Table(const HuffmanCodes& codes, bool ac) : codes_(codes), ac_(ac) {
    std::size_t code = 0;
    std::size_t symbol = 0;
    for (int length = 1; length <= kLookupBits; ++length) {
      const std::size_t span = std::size_t{1} << (kLookupBits - length);
      for (int i = 0; i < codes.counts[length - 1] && code + span <= one_.size(); ++i) {
        std::fill_n(one_.begin() + code, span, step_of(length, symbol++));
        std::fill_n(lengths_.begin() + code, span, length);
        code += span;
      }
    }
    if (ac) {
      for (std::size_t start = 0; start < many_.size(); ++start) many_[start] = combine(start);
    }
  }

  Step one(std::uint64_t word) const {
    const Step step = one_[word >> (64 - kLookupBits)];
    return step.bits != 0 ? step : search(word);
  }

  /// As many codes as the lookup shows. Invalid where it shows none.
  Step many(std::uint64_t word) const { return many_[word >> (64 - kLookupBits)]; }

 private:
  Step step_of(int length, std::size_t index) const {
    if (index >= codes_.symbols.size()) return {};
    const int run = codes_.symbols[index] >> 4;
    const int size = codes_.symbols[index] & 15;
    const auto bits = static_cast<std::uint8_t>(length + size);
    if (!ac_) return run == 0 ? Step{bits, 1} : Step{};
    if (size == 0 && run != 15) return run == 0 ? Step{bits, Step::kEnd} : Step{};
    return {bits, static_cast<std::uint8_t>(run + 1)};
  }

  Step combine(std::size_t start) const {
    Step sum = one_[start];
    while (sum.bits < kLookupBits && sum.advance < kBlockSize) {
      const std::size_t rest = (start << sum.bits) % one_.size();
      const Step next = one_[rest];
      if (sum.bits + lengths_[rest] > kLookupBits ||
          sum.advance + next.advance % Step::kEnd >= kBlockSize) {
        break;
      }
      sum.bits += next.bits;
      sum.advance += next.advance;
    }
    return sum;
  }

  Step search(std::uint64_t word) const {
    std::uint64_t first = 0;
    std::size_t symbol = 0;
    for (int length = 1; length <= 16; ++length) {
      const std::uint64_t offset = (word >> (64 - length)) - first;
      const std::size_t count = codes_.counts[length - 1];
      if (offset < count) return step_of(length, symbol + offset);
      first = (first + count) << 1;
      symbol += count;
    }
    return {};
  }

  HuffmanCodes codes_;
  bool ac_;
  std::array<Step, 1 << kLookupBits> one_{};
  std::array<Step, 1 << kLookupBits> many_{};
  std::array<std::uint8_t, 1 << kLookupBits> lengths_{};
};

struct Tables {
  int blocks;
  Table dc;
  Table ac;
};

/// Moves the data before the next marker to `out`, without the zeros that follow 0xFF bytes in it.
/// Returns the marker.
std::optional<int> take_segment(std::string_view& data, std::string& out) {
  out.clear();
  while (true) {
    const std::size_t at = data.find('\xFF');
    if (at == std::string_view::npos || at + 1 == data.size()) return std::nullopt;
    const int marker = static_cast<std::uint8_t>(data[at + 1]);
    out += data.substr(0, marker == 0 ? at + 1 : at);
    data.remove_prefix(at + 2);
    if (marker != 0) return marker;
  }
}

/// At least 57 bits from bit `position` on, at the top of a word.
std::uint64_t peek(const char* data, std::size_t position) {
  std::uint64_t word = 0;
  std::memcpy(&word, data + position / 8, sizeof word);
  return be64toh(word) << position % 8;
}

/// Moves `position` past one block. False if it is invalid.
bool skip_block(const char* data, std::size_t& position, const Tables& tables) {
  std::uint64_t word = peek(data, position);
  Step step = tables.dc.one(word);
  int coefficient = 1;
  if (step.bits == 0) return false;
  while (true) {
    // The next code comes from the word that was loaded before this step was known, which lets
    // the load overlap the lookup.
    const std::uint64_t head = word << step.bits;
    position += step.bits;
    if (coefficient >= kBlockSize) return coefficient == kBlockSize || coefficient >= Step::kEnd;
    word = peek(data, position);
    step = tables.ac.many(head);
    if (coefficient + step.advance % Step::kEnd >= kBlockSize) step = tables.ac.one(head);
    coefficient += step.advance;
  }
}

bool holds_units(std::string& segment, std::size_t units, const std::vector<Tables>& components) {
  const std::size_t bits = segment.size() * 8;
  segment.append(kPadding, '\0');
  std::size_t position = 0;
  for (std::size_t unit = 0; unit < units; ++unit) {
    for (const Tables& tables : components) {
      for (int block = 0; block < tables.blocks; ++block) {
        if (!skip_block(segment.data(), position, tables) || position > bits) return false;
      }
    }
  }
  return bits - position < 8;
}

}  // namespace

bool is_intact(const JpegScan& scan) {
  std::vector<Tables> components;
  components.reserve(scan.components.size());
  for (const JpegScan::Component& component : scan.components) {
    components.push_back({component.blocks, {component.dc, false}, {component.ac, true}});
  }
  std::string_view data = scan.data;
  std::string segment;
  segment.reserve(data.size() + kPadding);
  const std::size_t interval = scan.restart_interval > 0 ? scan.restart_interval : scan.units;
  for (std::size_t done = 0; done < scan.units; done += interval) {
    const std::size_t units = std::min(interval, scan.units - done);
    const int restart = kFirstRestart + static_cast<int>(done / interval % 8);
    if (take_segment(data, segment) != (done + units == scan.units ? kEndMarker : restart) ||
        !holds_units(segment, units, components)) {
      return false;
    }
  }
  return true;
}

}  // namespace foveal::media
