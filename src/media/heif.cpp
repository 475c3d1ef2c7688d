#include <libheif/heif.h>

#include <cstring>
#include <memory>
#include <new>

#include "core/error.h"
#include "core/scope_exit.h"
#include "media/codec_library.h"
#include "media/codecs.h"

namespace foveal::media {
namespace {

struct Libheif {
  Library library;
  FOVEAL_IMPORT(heif_init);
  FOVEAL_IMPORT(heif_get_version);
  FOVEAL_IMPORT(heif_have_decoder_for_format);
  FOVEAL_IMPORT(heif_context_alloc);
  FOVEAL_IMPORT(heif_context_free);
  FOVEAL_IMPORT(heif_context_read_from_memory_without_copy);
  FOVEAL_IMPORT(heif_context_get_primary_image_handle);
  FOVEAL_IMPORT(heif_image_handle_release);
  FOVEAL_IMPORT(heif_image_handle_get_width);
  FOVEAL_IMPORT(heif_image_handle_get_height);
  FOVEAL_IMPORT(heif_image_handle_has_alpha_channel);
  FOVEAL_IMPORT(heif_decoding_options_alloc);
  FOVEAL_IMPORT(heif_decoding_options_free);
  FOVEAL_IMPORT(heif_decode_image);
  FOVEAL_IMPORT(heif_image_get_width);
  FOVEAL_IMPORT(heif_image_get_height);
  FOVEAL_IMPORT(heif_image_get_plane_readonly);
  FOVEAL_IMPORT(heif_image_release);
};

/// The library, which has the decoder for HEIC or for AVIF.
const Libheif& libheif(bool avif) {
  try {
    static const Libheif api = [] {
      Libheif loaded{open_codec_library("libheif.so.1", {"pillow_heif.libs", "pi_heif.libs"},
                                        {"libde265", "libx265"})};
      loaded.heif_init(nullptr);
      return loaded;
    }();
    if (api.heif_have_decoder_for_format(avif ? heif_compression_AV1 : heif_compression_HEVC) ==
        0) {
      fail<DeviceError>("{} has no decoder for it", api.library.path().string());
    }
    return api;
  } catch (const DeviceError& error) {
    fail<DeviceError>("{}, or from the system ({})",
                      avif ? "AVIF needs libavif 1; get it with `pip install -U pillow`"
                           : "HEIC needs libheif; get it with `pip install pi-heif`",
                      error.what());
  }
}

std::string summary_of(const Libheif& api) {
  return fmt::format("libheif {}, {}", api.heif_get_version(), api.library.path().string());
}

/// The primary picture. libheif joins its tiles, and crops, turns and mirrors it as the file says.
class HeifReader {
 public:
  explicit HeifReader(std::string_view bytes)
      : avif_(file_type(bytes) == FileType::avif),
        api_(libheif(avif_)),
        context_(api_.heif_context_alloc(), api_.heif_context_free),
        handle_(nullptr, api_.heif_image_handle_release) {
    if (!context_) throw std::bad_alloc();
    check(api_.heif_context_read_from_memory_without_copy(context_.get(), bytes.data(),
                                                          bytes.size(), nullptr));
    heif_image_handle* handle = nullptr;
    check(api_.heif_context_get_primary_image_handle(context_.get(), &handle));
    handle_.reset(handle);
  }

  Header header() const {
    return {api_.heif_image_handle_get_width(handle_.get()),
            api_.heif_image_handle_get_height(handle_.get())};
  }

  void decode(std::uint8_t* rgb) const {
    heif_decoding_options* options = api_.heif_decoding_options_alloc();
    if (options == nullptr) throw std::bad_alloc();
    heif_image* image = nullptr;
    const ScopeExit release([&] {
      api_.heif_image_release(image);
      api_.heif_decoding_options_free(options);
    });
    options->convert_hdr_to_8bit = 1;
    // Otherwise a tile that does not decode is left blank.
    options->strict_decoding = 1;
    // Alpha is asked for and then dropped, so that it is never blended in.
    const bool alpha = api_.heif_image_handle_has_alpha_channel(handle_.get()) != 0;
    check(api_.heif_decode_image(handle_.get(), &image, heif_colorspace_RGB,
                                 alpha ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB,
                                 options));
    int stride = 0;
    const std::uint8_t* pixels =
        api_.heif_image_get_plane_readonly(image, heif_channel_interleaved, &stride);
    const Header size = header();
    if (pixels == nullptr ||
        api_.heif_image_get_width(image, heif_channel_interleaved) != size.width ||
        api_.heif_image_get_height(image, heif_channel_interleaved) != size.height) {
      fail("{} is damaged: its picture does not have the size that it states", name());
    }
    for (std::int64_t y = 0; y < size.height; ++y) {
      for (std::int64_t x = 0; x < size.width; ++x, rgb += 3) {
        std::memcpy(rgb, pixels + y * stride + x * (alpha ? 4 : 3), 3);
      }
    }
  }

 private:
  std::string_view name() const { return avif_ ? "AVIF" : "HEIC"; }

  void check(const heif_error& error) const {
    if (error.code == heif_error_Ok) return;
    if (error.code == heif_error_Unsupported_feature) {
      fail<Unsupported>("this kind of {} is not supported: {}", name(), error.message);
    }
    fail("{} is damaged: {}", name(), error.message);
  }

  bool avif_;
  const Libheif& api_;
  std::unique_ptr<heif_context, decltype(&heif_context_free)> context_;
  std::unique_ptr<heif_image_handle, decltype(&heif_image_handle_release)> handle_;
};

}  // namespace

const Codec kHeif = {
    [](std::string_view bytes) { return HeifReader(bytes).header(); },
    [](std::string_view bytes, std::uint8_t* rgb) { HeifReader(bytes).decode(rgb); }};

std::string heic_summary() { return summary_of(libheif(false)); }

std::string avif_in_libheif_summary() { return summary_of(libheif(true)); }

}  // namespace foveal::media
