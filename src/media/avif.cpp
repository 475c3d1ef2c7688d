#include <avif/avif.h>

#include <array>
#include <cstring>
#include <memory>
#include <new>
#include <optional>
#include <vector>

#include "core/error.h"
#include "media/codec_library.h"
#include "media/codecs.h"

namespace foveal::media {
namespace {

struct Libavif {
  Library library;
  FOVEAL_IMPORT(avifVersion);
  FOVEAL_IMPORT(avifResultToString);
  FOVEAL_IMPORT(avifDecoderCreate);
  FOVEAL_IMPORT(avifDecoderDestroy);
  FOVEAL_IMPORT(avifDecoderSetIOMemory);
  FOVEAL_IMPORT(avifDecoderParse);
  FOVEAL_IMPORT(avifDecoderNextImage);
  FOVEAL_IMPORT(avifRGBImageSetDefaults);
  FOVEAL_IMPORT(avifImageYUVToRGB);
};

/// Null if it is missing, as on systems from before libavif 1. Their libheif reads AVIF.
const Libavif* libavif() {
  static const std::optional<Libavif> api = []() -> std::optional<Libavif> {
    try {
      return Libavif{open_codec_library("libavif.so.16", {"pillow.libs"})};
    } catch (const DeviceError&) {
      return std::nullopt;
    }
  }();
  return api ? &*api : nullptr;
}

class AvifReader {
 public:
  AvifReader(const Libavif& api, std::string_view bytes)
      : api_(api), bytes_(bytes), decoder_(api.avifDecoderCreate(), api.avifDecoderDestroy) {
    if (!decoder_) throw std::bad_alloc();
    // Older encoders break the rules that these flags enforce, none of which affects the pixels.
    decoder_->strictFlags = AVIF_STRICT_DISABLED;
    decoder_->imageDimensionLimit = 0;
    check(api_.avifDecoderSetIOMemory(
        decoder_.get(), reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()));
    check(api_.avifDecoderParse(decoder_.get()));
    if (decoder_->imageCount > 1) fail<Unsupported>("this AVIF picture is also an animation");
  }

  Header header() const {
    // By quarter turns to the left, then: no mirror, top to bottom, left to right.
    constexpr std::array<std::array<int, 3>, 4> kOrientations = {
        {{1, 4, 2}, {8, 5, 7}, {3, 2, 4}, {6, 7, 5}}};
    const avifImage& image = *decoder_->image;
    const int turns = (image.transformFlags & AVIF_TRANSFORM_IROT) != 0 ? image.irot.angle % 4 : 0;
    const int mirror =
        (image.transformFlags & AVIF_TRANSFORM_IMIR) != 0 ? 1 + image.imir.axis % 2 : 0;
    return {image.width, image.height, kOrientations[turns][mirror]};
  }

  void decode(std::uint8_t* rgb) const {
    const Header size = header();
    check(api_.avifDecoderNextImage(decoder_.get()));
    const avifImage* image = decoder_->image;
    if (image->width != size.width || image->height != size.height) {
      fail("AVIF is damaged: its picture does not have the size that it states");
    }
    // Alpha is asked for and then dropped, since libavif would otherwise multiply by it.
    const bool alpha = decoder_->alphaPresent != AVIF_FALSE;
    std::vector<std::uint8_t> rgba(alpha ? size.width * size.height * 4 : 0);
    avifRGBImage out{};
    api_.avifRGBImageSetDefaults(&out, image);
    out.depth = 8;
    out.format = alpha ? AVIF_RGB_FORMAT_RGBA : AVIF_RGB_FORMAT_RGB;
    out.pixels = alpha ? rgba.data() : rgb;
    out.rowBytes = (alpha ? 4 : 3) * image->width;
    check(api_.avifImageYUVToRGB(image, &out));
    for (std::size_t i = 0; i < rgba.size(); i += 4, rgb += 3) std::memcpy(rgb, &rgba[i], 3);
  }

 private:
  void check(avifResult result) const {
    if (result == AVIF_RESULT_OK) return;
    if (result == AVIF_RESULT_OUT_OF_MEMORY) throw std::bad_alloc();
    if (result == AVIF_RESULT_TRUNCATED_DATA) fail_cut_short("AVIF", bytes_);
    if (result == AVIF_RESULT_NO_CODEC_AVAILABLE) {
      fail<DeviceError>("{} has no AV1 decoder", api_.library.path().string());
    }
    fail("AVIF is damaged: {}", api_.avifResultToString(result));
  }

  const Libavif& api_;
  std::string_view bytes_;
  std::unique_ptr<avifDecoder, decltype(&avifDecoderDestroy)> decoder_;
};

}  // namespace

const Codec kAvif = {[](std::string_view bytes) {
                       const Libavif* api = libavif();
                       if (api == nullptr) return kHeif.header(bytes);
                       return AvifReader(*api, bytes).header();
                     },
                     [](std::string_view bytes, std::uint8_t* rgb) {
                       const Libavif* api = libavif();
                       if (api == nullptr) return kHeif.decode(bytes, rgb);
                       AvifReader(*api, bytes).decode(rgb);
                     }};

std::string avif_summary() {
  const Libavif* api = libavif();
  if (api == nullptr) return avif_in_libheif_summary();
  return fmt::format("libavif {}, {}", api->avifVersion(), api->library.path().string());
}

}  // namespace foveal::media
