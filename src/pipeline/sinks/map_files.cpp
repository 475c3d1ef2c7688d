// A file for each map: the formats png and npy.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>

#include "core/error.h"
#include "formats/npy.h"
#include "media/codecs.h"
#include "media/tint.h"
#include "pipeline/sink.h"

namespace foveal::pipeline {
namespace {

constexpr results::FileKind kMapPngFile{"maps/", ".png"};
constexpr results::FileKind kMapNpyFile{"maps/", ".npy"};

/// Class ids as they are, and numbers from their lowest to their highest.
Tensor grey_levels(const Tensor& map) {
  constexpr int kWhite = std::numeric_limits<std::uint16_t>::max();
  if (map.shape().size() > 3)
    fail("the format png takes one channel, not {}; use npy", map.shape()[3]);
  const Shape size{map.shape()[1], map.shape()[2]};
  if (map.dtype() == DType::u8) return map.reshaped(size);
  Tensor levels(DType::u16, size);
  const auto out = levels.values<std::uint16_t>().begin();
  if (map.dtype() == DType::i32) {
    std::ranges::transform(map.values<const std::int32_t>(), out, [](int id) {
      if (id >= kWhite) fail("the format png cannot hold class {}; use npy", id);
      return static_cast<std::uint16_t>(id);
    });
  } else {
    const media::NumberRange range(map.values<const float>());
    std::ranges::transform(map.values<const float>(), out, [&](float number) {
      return static_cast<std::uint16_t>(std::lround(range.fraction(number) * kWhite));
    });
  }
  return levels;
}

class MapPngSink final : public Sink {
 public:
  void render(Item& item) const override {
    item.files.push_back({kMapPngFile, media::encode_grey_png(grey_levels(item.result["map"]))});
  }
};

class MapNpySink final : public Sink {
 public:
  void render(Item& item) const override {
    const Tensor& map = item.result["map"];
    std::string bytes = npy_header(map.dtype(), Shape(map.shape().begin() + 1, map.shape().end()));
    bytes.append(static_cast<const char*>(map.data()), map.bytes());
    item.files.push_back({kMapNpyFile, std::move(bytes)});
  }
};

const RegisterFormat kMapPng({.name = "png",
                              .columns = {"map"},
                              .frame_files = {kMapPngFile},
                              .renders_slowly = true,
                              .rank = 200,
                              .create = make_sink<MapPngSink>});
const RegisterFormat kMapNpy({.name = "npy",
                              .columns = {"map"},
                              .frame_files = {kMapNpyFile},
                              .rank = 201,
                              .create = make_sink<MapNpySink>});

}  // namespace
}  // namespace foveal::pipeline
