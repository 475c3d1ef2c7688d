#include "tasks/reading/probe_picture.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <string_view>

#include "core/convert.h"

namespace foveal::reading {
namespace {

using Colour = std::array<float, 3>;

constexpr Colour kWhite{255, 255, 255};
constexpr Colour kRed{200, 25, 35};
constexpr Colour kPole{110, 110, 115};
constexpr Colour kSky{135, 180, 230};
constexpr Colour kGrass{85, 120, 60};

constexpr std::array<std::string_view, 9> kLettering{" ###  #####  ###  #### ",  //
                                                     "#   #   #   #   # #   #",  //
                                                     "#       #   #   # #   #",  //
                                                     "#       #   #   # #   #",  //
                                                     " ###    #   #   # #### ",  //
                                                     "    #   #   #   # #    ",  //
                                                     "    #   #   #   # #    ",  //
                                                     "#   #   #   #   # #    ",  //
                                                     " ###    #    ###  #    "};

/// `x` and `y` run from -1 to 1 across the sign.
Colour colour_at(float x, float y, bool is_ground) {
  const float reach = std::max(
      {std::abs(x), std::abs(y), (std::abs(x) + std::abs(y)) / std::numbers::sqrt2_v<float>});
  if (reach > 1) return y > 0 && std::abs(x) < 0.07F ? kPole : is_ground ? kGrass : kSky;
  if (reach > 0.93F) return kWhite;
  const float across = (x + 0.8F) / 1.6F;
  const float down = (y + 0.35F) / 0.7F;
  if (across < 0 || across >= 1 || down < 0 || down >= 1) return kRed;
  const std::string_view line = kLettering.at(static_cast<std::size_t>(down * kLettering.size()));
  return line[static_cast<std::size_t>(across * static_cast<float>(line.size()))] == '#' ? kWhite
                                                                                         : kRed;
}

}  // namespace

vision::Corners sign_on(vision::Size canvas) {
  const auto width = static_cast<float>(canvas.width);
  const auto height = static_cast<float>(canvas.height);
  const float side = 0.36F * std::min(width, height);
  return vision::from_centre(0.72F * width, 0.28F * height, side, side);
}

Tensor probe_input(const ImageInput& input, const Shape& shape,
                   const Preprocessing& preprocessing) {
  const vision::Preprocess op = preprocessing.op(input.layout, input.dtype);
  const vision::Size canvas = input.size_in(shape);
  const vision::Corners sign = sign_on(canvas);
  const auto within = [](int pixel, float low, float high) {
    return (2 * static_cast<float>(pixel) + 1 - low - high) / (high - low);
  };
  Tensor tensor(DType::f32, shape);
  const std::span<float> values = tensor.values<float>();
  const std::size_t pixels = static_cast<std::size_t>(canvas.width) * canvas.height;
  const std::size_t channels = input.channels;
  for (int y = 0; y < canvas.height; ++y) {
    for (int x = 0; x < canvas.width; ++x) {
      const Colour colour = colour_at(within(x, sign.x1, sign.x2), within(y, sign.y1, sign.y2),
                                      4 * y > 3 * canvas.height);
      const std::size_t pixel = static_cast<std::size_t>(y) * canvas.width + x;
      for (std::size_t channel = 0; channel < channels; ++channel) {
        const float level = colour[op.colours == vision::Colours::bgr ? 2 - channel : channel];
        values[vision::is_planar(input.layout) ? channel * pixels + pixel
                                               : pixel * channels + channel] =
            level * op.gain[channel] + op.bias[channel];
      }
    }
  }
  for (std::size_t i = pixels * channels; i < values.size(); ++i)
    values[i] = values[i - pixels * channels];
  return convert(tensor, input.dtype);
}

}  // namespace foveal::reading
