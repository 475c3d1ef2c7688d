#include "foveal/image.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <new>

#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "foveal/unstable/exif.h"
#include "media/codecs.h"

namespace foveal {
namespace media {
namespace {

using namespace std::string_view_literals;

const Codec& codec_for(std::string_view bytes) {
  static const std::map<FileType, const Codec*> codecs{
      {FileType::jpeg, &kJpeg}, {FileType::png, &kPng},   {FileType::webp, &kWebp},
      {FileType::bmp, &kBmp},   {FileType::tiff, &kTiff}, {FileType::heic, &kHeif},
      {FileType::avif, &kAvif}, {FileType::gif, &kGif},   {FileType::jpeg2000, &kJpeg2000}};
  const FileType type = file_type(bytes);
  if (const auto found = codecs.find(type); found != codecs.end()) return *found->second;
  if (type == FileType::other_image) {
    fail<Unsupported>("{} pictures are not supported; convert it to JPEG or PNG",
                      other_image_format(bytes));
  }
  if (type == FileType::video) fail("this is a video, not an image");
  refuse_placeholder(bytes);
  fail("not a JPEG, PNG, WebP, BMP or TIFF image");
}

void check_size(std::int64_t width, std::int64_t height) {
  if (width <= 0 || height <= 0) fail("the image has a size of {}x{}", width, height);
  if (width > limits::kImagePixels / height) {
    fail("the image is {}x{}, past the limit of {} pixels", width, height, limits::kImagePixels);
  }
}

Image decode_picture(std::string_view bytes, std::string_view name) {
  if (!sequence_demuxer(bytes, name).empty()) {
    fail("this is a video or an animation, not one image; stream() reads its frames");
  }
  const Header header = read_header(bytes);
  const Image stored = new_image(header.width, header.height);
  codec_for(bytes).decode(bytes, pixels_of(stored));
  return upright(stored, header.orientation);
}

}  // namespace

void refuse_placeholder(std::string_view start) {
  if (start.empty()) fail("the file is empty");
  if (start.starts_with("version https://git-lfs")) {
    fail("this is a Git LFS pointer, not an image; run `git lfs pull`");
  }
}

Image upright(const Image& stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool transposed = orientation >= 5;
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool mirror_y =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const std::ptrdiff_t row = stored.row_bytes();
  const std::uint8_t* origin =
      stored.data + (mirror_x ? row - 3 : 0) + (mirror_y ? row * (stored.height - 1) : 0);
  std::ptrdiff_t step_x = mirror_x ? -3 : 3;
  std::ptrdiff_t step_y = mirror_y ? -row : row;
  if (transposed) std::swap(step_x, step_y);

  Image image =
      transposed ? new_image(stored.height, stored.width) : new_image(stored.width, stored.height);
  // Narrow bands keep the rows that a rotation reads across in the cache.
  constexpr std::ptrdiff_t kBand = 64;
  for (std::ptrdiff_t left = 0; left < image.width; left += kBand) {
    const std::ptrdiff_t right = std::min<std::ptrdiff_t>(left + kBand, image.width);
    for (std::ptrdiff_t y = 0; y < image.height; ++y) {
      std::uint8_t* out = pixels_of(image) + y * image.row_bytes();
      for (std::ptrdiff_t x = left; x < right; ++x) {
        std::memcpy(out + 3 * x, origin + y * step_y + x * step_x, 3);
      }
    }
  }
  return image;
}

Header read_header(std::string_view bytes) {
  const Header header = codec_for(bytes).header(bytes);
  check_size(header.width, header.height);
  return header;
}

Image new_image(std::int64_t width, std::int64_t height) {
  check_size(width, height);
  const std::shared_ptr<void> pixels(::operator new(width * height * 3, std::nothrow),
                                     [](void* data) { ::operator delete(data); });
  if (!pixels) fail<DeviceError>("out of host memory for an image of {}x{}", width, height);
  return {.data = static_cast<const std::uint8_t*>(pixels.get()),
          .width = static_cast<int>(width),
          .height = static_cast<int>(height),
          .owner = pixels};
}

int exif_orientation(std::string_view block) {
  constexpr auto kPrefix = "Exif\0\0"sv;
  std::string data(block.starts_with(kPrefix) ? "" : kPrefix);
  data += block.substr(0, 1 << 16);
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(exif_data_new(),
                                                                   exif_data_unref);
  if (!exif) throw std::bad_alloc();
  exif_data_unset_option(exif.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(exif.get(), reinterpret_cast<const unsigned char*>(data.data()), data.size());
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

void fail_cut_short(std::string_view format, std::string_view bytes) {
  fail("{} is cut short after {} bytes", format, bytes.size());
}

}  // namespace media

Image apply_exif_orientation(const Image& stored, std::string_view block) {
  return media::upright(stored, media::exif_orientation(block));
}

Image decode_image(std::span<const std::byte> encoded) {
  return media::decode_picture({reinterpret_cast<const char*>(encoded.data()), encoded.size()}, {});
}

Image read_image(const std::filesystem::path& path) {
  const std::string bytes = read_file(path, limits::kImageFileBytes);
  return with_context(path.string(), [&] { return media::decode_picture(bytes, path.native()); });
}

}  // namespace foveal
