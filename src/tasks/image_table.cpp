#include "tasks/image_table.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <limits>

#include "core/error.h"
#include "core/limits.h"
#include "foveal/engine.h"

namespace foveal {
namespace {

std::int64_t line_bytes(const Image& image) {
  return std::int64_t{image.width} * channels_of(image.format);
}

/// A host image's pixels without the gaps between its lines.
Tensor compacted(const Image& image) {
  const std::int64_t length = line_bytes(image);
  Tensor dense(DType::u8, {image.height * length});
  auto* out = static_cast<std::uint8_t*>(dense.data());
  for (int y = 0; y < image.height; ++y)
    out = std::copy_n(image.data + y * image.row_bytes(), length, out);
  return dense;
}

}  // namespace

void check_image(const Image& image) {
  if (image.width <= 0 || image.height <= 0 || image.data == nullptr) {
    fail("an image of {}x{} has no pixels", image.width, image.height);
  }
  if (std::int64_t{image.width} * image.height > limits::kImagePixels) {
    fail("an image of {}x{} is past the limit of {} pixels", image.width, image.height,
         limits::kImagePixels);
  }
  const std::int64_t stride = std::abs(image.row_bytes());
  if (stride < line_bytes(image) || stride > std::numeric_limits<int>::max()) {
    fail("an image's stride is {}; expected {} bytes or more, and under 2 GiB", image.stride,
         line_bytes(image));
  }
}

vision::ImageRow stage_image(const Image& image, Device device, Executor& executor,
                             std::vector<Tensor>& copies) {
  check_image(image);
  vision::ImageRow row{.pixels = image.data,
                       .width = image.width,
                       .height = image.height,
                       .stride = static_cast<int>(image.row_bytes()),
                       .format = static_cast<int>(image.format)};
  const Device home = image.device.is_cuda() ? image.device : Device::cpu();
  if (home == device) return row;

  // From the lowest address to the highest: a flipped image's first line is its last in memory.
  const std::int64_t reach = (image.height - 1) * image.row_bytes();
  std::int64_t first_line = std::max<std::int64_t>(-reach, 0);
  Tensor bytes =
      Tensor::wrap(image.data - first_line, DType::u8, {std::abs(reach) + line_bytes(image)}, home);
  if (home.is_cuda()) {
    bytes = copy_to(bytes, Device::cpu());
  } else if (std::abs(image.row_bytes()) > 2 * line_bytes(image)) {
    bytes = compacted(image);
    first_line = 0;
    row.stride = static_cast<int>(line_bytes(image));
  }
  if (device.is_cuda()) {
    copies.push_back(executor.allocate(DType::u8, bytes.shape()));
    executor.copy(bytes, copies.back());
  } else {
    copies.push_back(bytes);
  }
  row.pixels = static_cast<const std::uint8_t*>(copies.back().data()) + first_line;
  return row;
}

Image staged_image(Image image, const vision::ImageRow& row, std::span<const Tensor> copies) {
  if (row.pixels == image.data) return image;
  image.data = row.pixels;
  image.stride = row.stride;
  image.device = copies.back().device();
  image.owner = copies.back().owner();
  return image;
}

std::vector<Tensor> bring_to_host(Executor& executor, std::vector<Tensor> outputs) {
  for (Tensor& output : outputs) {
    if (!output.device().is_cuda()) continue;
    const Tensor on_host(output.dtype(), output.shape());
    executor.copy(output, on_host);
    output = on_host;
  }
  executor.synchronize();
  return outputs;
}

Tensor table_over(std::span<const vision::ImageRow> rows) {
  return Tensor::wrap(rows.data(), DType::i32,
                      {static_cast<std::int64_t>(rows.size()), vision::kImageRowWords});
}

}  // namespace foveal
