#include <png.h>

#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <new>

#include "core/error.h"
#include "core/scope_exit.h"
#include "media/codecs.h"

namespace foveal::media {
namespace {

struct PngSource {
  std::string_view rest;
  bool ran_out = false;
  std::array<char, 128> error{};
};

void read_bytes(png_structp png, png_bytep out, std::size_t count) {
  auto& source = *static_cast<PngSource*>(png_get_io_ptr(png));
  source.ran_out = count > source.rest.size();
  if (source.ran_out) png_error(png, "");
  std::memcpy(out, source.rest.data(), count);
  source.rest.remove_prefix(count);
}

[[noreturn]] void stop(png_structp png, png_const_charp message) {
  auto& error = static_cast<PngSource*>(png_get_error_ptr(png))->error;
  std::strncpy(error.data(), message, error.size() - 1);
  png_longjmp(png, 1);
}

/// False if libpng failed. It leaves by longjmp, so nothing here may have a destructor.
bool read_rows(png_structp png, png_infop info, std::uint8_t* rgb) {
  if (setjmp(png_jmpbuf(png)) != 0) return false;
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  png_read_info(png, info);
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  const std::size_t row_bytes = std::size_t{png_get_image_width(png, info)} * 3;
  if (png_get_rowbytes(png, info) != row_bytes) png_error(png, "its rows do not convert to RGB");
  for (int pass = 0; pass < passes; ++pass) {
    for (std::size_t y = 0; y < png_get_image_height(png, info); ++y) {
      png_read_row(png, rgb + y * row_bytes, nullptr);
    }
  }
  return true;
}

Header header(std::string_view bytes) {
  if (bytes.size() < 33) fail_cut_short("PNG", bytes);
  if (bytes.substr(12, 4) != "IHDR") fail("PNG is damaged: it does not start with IHDR");
  Header header{big_endian(bytes, 16, 4), big_endian(bytes, 20, 4)};
  // A chunk is a length, a name, the data and a checksum.
  for (std::size_t at = 8; at + 12 <= bytes.size();) {
    const std::size_t length = big_endian(bytes, at, 4);
    if (bytes.substr(at + 4, 4) == "eXIf") {
      header.orientation = exif_orientation(bytes.substr(at + 8, length));
      break;
    }
    at += length + 12;
  }
  return header;
}

void decode(std::string_view bytes, std::uint8_t* rgb) {
  PngSource source{bytes};
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &source, stop,
                                           [](png_structp, png_const_charp) {});
  png_infop info = png_create_info_struct(png);
  const ScopeExit destroy([&] { png_destroy_read_struct(&png, &info, nullptr); });
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &source, read_bytes);
  if (read_rows(png, info, rgb)) return;
  if (source.ran_out) fail_cut_short("PNG", bytes);
  fail("PNG is damaged: {}", source.error.data());
}

/// `stride` counts a row's components, not its bytes.
std::string write_png(const void* pixels, std::int64_t width, std::int64_t height,
                      std::int64_t stride, png_uint_32 format) {
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(width),
                .height = static_cast<png_uint_32>(height),
                .format = format,
                .flags = PNG_IMAGE_FLAG_FAST};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, pixels,
                                static_cast<png_int_32>(stride), nullptr) == 0) {
    fail("cannot encode a PNG of {}x{}: {}", width, height, png.message);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace

const Codec kPng = {header, decode};

std::string encode_png(const Image& image) {
  return write_png(image.data, image.width, image.height, image.row_bytes(), PNG_FORMAT_RGB);
}

std::string encode_grey_png(const Tensor& levels) {
  const Shape& shape = levels.shape();
  return write_png(levels.data(), shape[1], shape[0], shape[1],
                   levels.dtype() == DType::u8 ? PNG_FORMAT_GRAY : PNG_FORMAT_LINEAR_Y);
}

}  // namespace foveal::media
