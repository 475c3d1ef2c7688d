#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

#include "core/error.h"
#include "core/limits.h"
#include "media/codecs.h"

namespace foveal::media {
namespace {

/// The first page of a TIFF in memory.
class TiffReader {
 public:
  explicit TiffReader(std::string_view bytes) : bytes_(bytes) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    TIFFOpenOptionsSetMaxCumulatedMemAlloc(options.get(), limits::kImageFileBytes);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(
        options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    tiff_.reset(TIFFClientOpenExt(
        "TIFF", "rm", this, read, [](thandle_t, void*, tmsize_t) { return tmsize_t{-1}; }, seek,
        [](thandle_t) { return 0; }, [](thandle_t self) { return toff_t{of(self).bytes_.size()}; },
        nullptr, nullptr, options.get()));
    if (!tiff_) fail_reading();
  }
  TiffReader(const TiffReader&) = delete;
  TiffReader& operator=(const TiffReader&) = delete;
  ~TiffReader() = default;

  Header header() {
    std::uint32_t width = 0;
    std::uint32_t height = 0;
    std::uint16_t orientation = 1;
    if (TIFFGetField(tiff_.get(), TIFFTAG_IMAGEWIDTH, &width) == 0 ||
        TIFFGetField(tiff_.get(), TIFFTAG_IMAGELENGTH, &height) == 0 ||
        TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_ORIENTATION, &orientation) == 0) {
      fail_reading();
    }
    refuse_preview();
    std::array<char, 1024> reason{};
    if (TIFFRGBAImageOK(tiff_.get(), reason.data()) == 0) {
      fail<Unsupported>("this kind of TIFF is not supported: {}", reason.data());
    }
    return {width, height, orientation};
  }

  void decode(std::uint8_t* rgb) {
    const Header size = header();
    const std::size_t count = size.width * size.height;
    const bool premultiplied = keep_alpha_apart();
    // Left uninitialized, so that a header that lies costs no memory.
    const auto packed = std::make_unique_for_overwrite<std::uint32_t[]>(count);  // NOLINT
    // Asking for the file's own orientation gives the rows as stored.
    if (TIFFReadRGBAImageOriented(tiff_.get(), size.width, size.height, packed.get(),
                                  size.orientation, 1) == 0) {
      fail_reading();
    }
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint32_t pixel = packed[i];
      const std::uint32_t alpha = premultiplied ? TIFFGetA(pixel) : 255;
      for (const std::uint32_t level : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)}) {
        *rgb++ = alpha == 255 ? level : alpha == 0 ? 0 : std::min(level * 255 / alpha, 255U);
      }
    }
  }

 private:
  /// DNG and most other camera raw files are TIFFs that start with a small preview.
  void refuse_preview() const {
    std::uint32_t kind = 0;
    const std::uint8_t* version = nullptr;
    if (TIFFGetField(tiff_.get(), TIFFTAG_DNGVERSION, &version) != 0 ||
        (TIFFGetField(tiff_.get(), TIFFTAG_SUBFILETYPE, &kind) != 0 &&
         (kind & FILETYPE_REDUCEDIMAGE) != 0)) {
      fail<Unsupported>(
          "camera raw files, and other TIFFs that start with a preview, are not supported; "
          "convert it to JPEG or PNG");
    }
  }

  /// Stops libtiff from multiplying the colours by alpha. True if the file has done so already.
  bool keep_alpha_apart() {
    std::uint16_t count = 0;
    const std::uint16_t* stated = nullptr;
    if (TIFFGetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &stated) == 0 || count == 0) {
      return false;
    }
    if (stated[0] != EXTRASAMPLE_UNASSALPHA) return stated[0] == EXTRASAMPLE_ASSOCALPHA;
    std::vector<std::uint16_t> kinds(stated, stated + count);
    kinds[0] = EXTRASAMPLE_ASSOCALPHA;
    if (TIFFSetField(tiff_.get(), TIFFTAG_EXTRASAMPLES, count, kinds.data()) == 0) fail_reading();
    return false;
  }

  [[noreturn]] void fail_reading() const {
    if (ran_out_) fail_cut_short("TIFF", bytes_);
    fail("TIFF is damaged: {}", error_.data());
  }

  static TiffReader& of(void* self) { return *static_cast<TiffReader*>(self); }

  static int keep_error(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format,
                        va_list arguments) {
    auto& error = of(self).error_;
    if (std::vsnprintf(error.data(), error.size(), format, arguments) < 0) error[0] = '\0';
    return 1;
  }

  static tmsize_t read(thandle_t self, void* out, tmsize_t wanted) {
    TiffReader& reader = of(self);
    const std::string_view part =
        reader.bytes_.substr(std::min(reader.position_, reader.bytes_.size()), wanted);
    std::memcpy(out, part.data(), part.size());
    reader.position_ += part.size();
    if (part.size() < static_cast<std::size_t>(wanted)) reader.ran_out_ = true;
    return static_cast<tmsize_t>(part.size());
  }

  static toff_t seek(thandle_t self, toff_t offset, int whence) {
    TiffReader& reader = of(self);
    if (whence == SEEK_CUR) offset += reader.position_;
    if (whence == SEEK_END) offset += reader.bytes_.size();
    return reader.position_ = offset;
  }

  std::string_view bytes_;
  std::size_t position_ = 0;
  bool ran_out_ = false;
  std::array<char, 256> error_{};
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
};

}  // namespace

const Codec kTiff = {
    [](std::string_view bytes) { return TiffReader(bytes).header(); },
    [](std::string_view bytes, std::uint8_t* rgb) { TiffReader(bytes).decode(rgb); }};

}  // namespace foveal::media
