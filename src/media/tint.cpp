#include "media/tint.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace foveal::media {
namespace {

constexpr std::array<std::uint32_t, 16> kPalette = {
    0x2F6BFF, 0xFF4D4D, 0x18C964, 0xFFB020, 0xA855F7, 0x12C8E0, 0xFF5FB0, 0xB4E019,
    0xFF7A1A, 0x0E9F8E, 0x6D5BF5, 0xF5E133, 0xC81E5B, 0x7FB8FF, 0x9A6B3A, 0x7DF0C0};
/// Evenly spaced, and ever brighter.
constexpr std::array<std::uint32_t, 6> kRamp{0x05040F, 0x40106A, 0x962867,
                                             0xDE5238, 0xFAA70F, 0xFCFCB0};
constexpr std::uint32_t kOpaque = 0xFF000000;
constexpr int kWhole = 256;
constexpr int kTint = 120;

/// `share` of kWhole comes from `over`.
std::uint32_t blend(std::uint32_t under, std::uint32_t over, int share) {
  std::uint32_t mixed = kOpaque;
  for (const int shift : {0, 8, 16}) {
    const std::uint32_t sum =
        (under >> shift & 0xFF) * (kWhole - share) + (over >> shift & 0xFF) * share;
    mixed |= sum / kWhole << shift;
  }
  return mixed;
}

std::uint32_t on_ramp(double fraction) {
  const double place = fraction * (kRamp.size() - 1);
  const std::size_t stop = std::min(static_cast<std::size_t>(place), kRamp.size() - 2);
  return blend(kRamp[stop], kRamp[stop + 1],
               static_cast<int>((place - static_cast<double>(stop)) * kWhole));
}

template <class Id>
void tint_classes(std::span<std::uint32_t> pixels, std::span<const Id> ids) {
  for (std::size_t i = 0; i < pixels.size(); ++i) {
    if (ids[i] != static_cast<Id>(-1)) pixels[i] = blend(pixels[i], palette_colour(ids[i]), kTint);
  }
}

}  // namespace

std::uint32_t palette_colour(int number) {
  return kPalette[static_cast<unsigned>(number) % kPalette.size()];
}

void tint_mask(std::span<std::uint32_t> pixels, const Mask& mask, std::uint32_t colour) {
  const Mask::Window window = mask.window();
  for (int y = window.y; y < window.y + window.height; ++y) {
    for (int x = window.x; x < window.x + window.width; ++x) {
      if (!mask.at(x, y)) continue;
      const bool inner =
          mask.at(x - 1, y) && mask.at(x + 1, y) && mask.at(x, y - 1) && mask.at(x, y + 1);
      std::uint32_t& pixel = pixels[std::size_t{1} * y * mask.width() + x];
      pixel = blend(pixel, colour, inner ? kTint : kWhole);
    }
  }
}

void tint_map(std::span<std::uint32_t> pixels, const Tensor& map) {
  if (map.dtype() == DType::u8) return tint_classes(pixels, map.values<const std::uint8_t>());
  if (map.dtype() == DType::i32) return tint_classes(pixels, map.values<const std::int32_t>());
  const std::span numbers = map.values<const float>();
  const NumberRange range(numbers);
  const std::size_t channels = numbers.size() / pixels.size();
  for (std::size_t i = 0; i < pixels.size(); ++i) {
    pixels[i] = channels == 1 ? on_ramp(range.fraction(numbers[i])) : kOpaque;
    for (std::size_t channel = 0; channels > 1 && channel < std::min<std::size_t>(channels, 3);
         ++channel) {
      const double level = range.fraction(numbers[i * channels + channel]) * 255;
      pixels[i] |= static_cast<std::uint32_t>(level) << (16 - 8 * channel);
    }
  }
}

NumberRange::NumberRange(std::span<const float> numbers)
    : low(std::numeric_limits<float>::max()), high(std::numeric_limits<float>::lowest()) {
  for (const float number : numbers) {
    if (!std::isfinite(number)) continue;
    low = std::min(low, number);
    high = std::max(high, number);
  }
  if (low > high) low = high = 0;
}

double NumberRange::fraction(float number) const {
  if (!(number > low)) return 0;
  return number >= high ? 1 : (double{number} - low) / (double{high} - low);
}

}  // namespace foveal::media
