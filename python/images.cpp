#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>

#include "arrays.h"
#include "foveal/unstable/exif.h"
#include "foveal/unstable/fail.h"
#include "foveal/unstable/parallel.h"
#include "foveal/unstable/tensors.h"
#include "foveal/unstable/text.h"

namespace foveal::python {
namespace {

using Decode = std::function<Image()>;

bool is_path(nb::handle value) {
  return nb::isinstance<nb::str>(value) || nb::hasattr(value, "__fspath__");
}

bool is_encoded(nb::handle value) {
  return nb::isinstance<nb::bytes>(value) || nb::isinstance<nb::bytearray>(value);
}

bool is_pillow_image(nb::handle value) { return nb::hasattr(value, "getbands"); }

bool is_array(nb::handle value) {
  return nb::hasattr(value, "__dlpack__") || nb::hasattr(value, "__array__") ||
         PyObject_CheckBuffer(value.ptr()) != 0;
}

Decode decoder_of(nb::handle value) {
  if (is_path(value)) {
    return [path = nb::cast<std::filesystem::path>(value)] { return read_image(path); };
  }
  return [bytes = Inputs().tensor(value)] {
    return decode_image({static_cast<const std::byte*>(bytes.data()), bytes.bytes()});
  };
}

/// The images of an [H,W], [H,W,C] or, if `batch`, [N,H,W,C] array.
std::vector<Image> images_of(ArrayView view, nb::handle array, bool batch, bool bgr) {
  const std::size_t rows = batch ? 1 : 0;
  const Shape shape = view.shape;
  const std::int64_t channels = shape.size() == rows + 3 ? shape.back() : 1;
  if (view.dtype != DType::u8 || shape.size() < rows + 2 || shape.size() > rows + 3 ||
      (channels != 1 && channels != 3 && channels != 4)) {
    fail("got {}{}; expected uint8 pixels as [H,W] or [H,W,C], with C of 1, 3 or 4",
         name_of(view.dtype), shape_text(shape));
  }
  const std::int64_t height = shape[rows];
  const std::int64_t width = shape[rows + 1];
  if (std::min(height, width) < 1 || std::max(height, width) > std::numeric_limits<int>::max()) {
    fail("an image cannot be {} pixels wide and {} high", width, height);
  }

  // Crops and padded rows are used in place.
  if (view.strides[rows + 1] != channels || (channels > 1 && view.strides.back() != 1) ||
      view.strides[rows] < width * channels) {
    const Tensor tensor = Inputs().dense(view, array);
    view.data = static_cast<const std::byte*>(tensor.data());
    view.strides = row_major_strides(shape);
    view.strides[rows] = width * channels;
    view.owner = tensor.owner();
  }

  Image image{.width = static_cast<int>(width),
              .height = static_cast<int>(height),
              .format = PixelFormat::grey,
              .stride = view.strides[rows],
              .device = view.device,
              .owner = view.owner};
  if (channels == 3) image.format = bgr ? PixelFormat::bgr : PixelFormat::rgb;
  if (channels == 4) image.format = bgr ? PixelFormat::bgra : PixelFormat::rgba;
  std::vector<Image> images;
  for (std::int64_t i = 0; i < (batch ? shape[0] : 1); ++i) {
    image.data = reinterpret_cast<const std::uint8_t*>(view.data) + i * view.strides[0];
    images.push_back(image);
  }
  return images;
}

/// The pixels that read_image() gives for the file that Pillow opened.
Image pillow_pixels(nb::handle picture) {
  const auto mode = nb::cast<std::string>(picture.attr("mode"));
  nb::object array = nb::borrow(picture);
  // Pillow's convert() clips pixels of over 8 bits at 255. So 16 bits give their high byte, as in a
  // file, and signed and floating-point pixels are left to be refused by their type.
  if (mode.starts_with("I;16") && !mode.ends_with('S')) {
    const nb::module_ numpy = nb::module_::import_("numpy");
    array = numpy.attr("right_shift")(picture, 8).attr("astype")("uint8");
    array = numpy.attr("dstack")(nb::make_tuple(array, array, array));
  } else if (mode != "RGB" && mode != "F" && !mode.starts_with('I')) {
    array = picture.attr("convert")("RGB");
  }
  Image stored = images_of(Inputs().view(array), array, false, false).front();
  // Read last, since a PNG's block can follow its pixels. Whatever turns a picture upright, as
  // ImageOps.exif_transpose() does, takes the orientation out of the block.
  const nb::object exif = picture.attr("info").attr("get")("exif");
  if (!nb::isinstance<nb::bytes>(exif) || stored.format != PixelFormat::rgb) return stored;
  const auto block = nb::borrow<nb::bytes>(exif);
  return apply_exif_orientation(stored, {block.c_str(), block.size()});
}

Image pixels_of(nb::handle value, bool bgr) {
  if (is_pillow_image(value)) return pillow_pixels(value);
  if (!is_array(value)) {
    fail("got {}; expected a path, encoded bytes or an array", nb::inst_name(value).c_str());
  }
  return images_of(Inputs().view(value), value, false, bgr).front();
}

void bind_images(nb::module_& module) {
  module.def(
      "read_image",
      [](const std::filesystem::path& path) {
        return to_python(without_gil([&] { return read_image(path); }));
      },
      "path"_a, "Reads an image file as an upright [H,W,3] RGB array.");
  module.def(
      "decode_image",
      [](nb::handle encoded) {
        if (PyObject_CheckBuffer(encoded.ptr()) == 0) {
          fail("got {}; expected an image file's bytes", nb::inst_name(encoded).c_str());
        }
        return to_python(without_gil(decoder_of(encoded)));
      },
      "encoded"_a, "Decodes an image file's bytes to an upright [H,W,3] RGB array.");
}

const Binding kImageBinding(bind_images);

}  // namespace

nb::object to_python(const Image& image) {
  const std::int64_t channels = channels_of(image.format);
  const ArrayView view{.data = reinterpret_cast<const std::byte*>(image.data),
                       .dtype = DType::u8,
                       .shape = {image.height, image.width, channels},
                       .strides = {image.row_bytes(), channels, 1},
                       .device = image.device,
                       .owner = image.owner};
  return to_python(Inputs().dense(view, nb::none()));
}

Images::Images(nb::handle images, std::string_view channel_order) {
  if (channel_order != "rgb" && channel_order != "bgr") {
    fail("channel_order is '{}'; expected 'rgb' or 'bgr'", channel_order);
  }
  const bool bgr = channel_order == "bgr";
  if (is_array(images) && !is_encoded(images) && !is_path(images)) {
    ArrayView view = Inputs().view(images);
    single_ = view.shape.size() != 4;
    images_ = images_of(std::move(view), images, !single_, bgr);
    return;
  }

  single_ = is_path(images) || is_encoded(images) || !nb::isinstance<nb::iterable>(images);
  const auto name = [](std::size_t index) { return fmt::format("image {}", index); };
  std::vector<std::pair<std::size_t, Decode>> decoders;
  const auto add = [&](nb::handle value) {
    const std::size_t index = images_.size();
    if (is_path(value) || is_encoded(value)) {
      decoders.emplace_back(index, decoder_of(value));
      images_.emplace_back();
    } else {
      images_.push_back(with_context(name(index), [&] { return pixels_of(value, bgr); }));
    }
  };
  if (single_) {
    add(images);
  } else {
    for (const nb::handle value : images) add(value);
  }
  if (decoders.empty()) return;
  without_gil([&] {
    parallel_for(decoders.size(), [&](std::size_t i) {
      const auto& [index, decode] = decoders[i];
      images_[index] = single_ ? decode() : with_context(name(index), decode);
    });
  });
}

}  // namespace foveal::python
