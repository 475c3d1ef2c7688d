#include "formats/npy.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/file.h"
#include "core/limits.h"
#include "core/shape.h"
#include "foveal/unstable/dtype_table.h"
#include "foveal/unstable/syntax.h"

namespace foveal {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// The header from the value of `key` onwards.
std::string_view field(std::string_view header, std::string_view key) {
  const std::size_t found = header.find(key);
  const std::size_t colon = header.find(':', found);
  if (colon == std::string_view::npos) fail("the .npy header has no \"{}\"", key);
  return skip(header.substr(colon + 1), " ");
}

Shape parse_tuple(std::string_view text) {
  const std::size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) fail("the .npy shape is damaged");
  Shape shape;
  for (text = skip(text.substr(1, end - 1), " "); !text.empty();) {
    const std::string_view size = text.substr(0, text.find_first_of("L, "));
    shape.push_back(with_context("the .npy shape", [&] { return parse_number<int64_t>(size); }));
    if (shape.size() > limits::kTensorRank) fail("the rank is over {}", limits::kTensorRank);
    text = skip(text.substr(size.size()), "L, ");
  }
  return shape;
}

void copy_from_column_major(const char* from, const Tensor& to) {
  const Shape& shape = to.shape();
  const Shape strides = row_major_strides(shape);
  const std::size_t width = size_of(to.dtype());
  for (std::size_t i = 0; i < to.size(); ++i) {
    std::size_t offset = 0;
    for (std::size_t axis = 0, rest = i; axis < shape.size(); rest /= shape[axis++]) {
      offset += rest % shape[axis] * strides[axis];
    }
    std::memcpy(static_cast<char*>(to.data()) + offset * width, from + i * width, width);
  }
}

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  if (bytes.starts_with("PK")) fail("this is a .npz archive; save each array with numpy.save");
  if (!bytes.starts_with(kMagic)) fail("not a .npy file; write one with numpy.save");
  if (bytes.size() < 12) fail("the .npy header is cut short");
  const int major = static_cast<unsigned char>(bytes[6]);
  if (major < 1 || major > 3) fail<Unsupported>(".npy version {} is not supported", major);
  const std::size_t start = major == 1 ? 10 : 12;
  std::uint32_t length = 0;
  std::memcpy(&length, bytes.data() + 8, start - 8);
  if (length > bytes.size() - start) fail("the .npy header is cut short");
  const std::string_view header = bytes.substr(start, length);
  const std::string_view data = bytes.substr(start + length);

  std::string_view type = skip(field(header, "descr"), "'\"");
  type = type.substr(0, std::min<std::size_t>(type.find_first_of("'\""), 16));
  const std::string_view code = skip(type, "<>|=");
  const auto* found = std::ranges::find(kDTypes, code, &DTypeInfo::npy);
  if (code.empty() || found == kDTypes.end()) {
    fail<Unsupported>("the element type \"{}\" is not a plain number or bool", type);
  }
  const DType dtype = found->dtype;
  const std::size_t width = size_of(dtype);
  Shape shape = parse_tuple(field(header, "shape"));
  if (data.size() % width != 0 || data.size() / width != element_count(shape)) {
    fail("{} bytes of data do not make a {} array of shape {}", data.size(), name_of(dtype),
         shape_text(shape));
  }

  Tensor tensor(dtype, std::move(shape));
  char* elements = static_cast<char*>(tensor.data());
  if (field(header, "fortran_order").starts_with("True")) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): bytes, of a size checked above.
    copy_from_column_major(data.data(), tensor);
  } else {
    std::ranges::copy(data, elements);
  }
  if (type.starts_with('>')) {
    for (char* at = elements; at != elements + data.size(); at += width)
      std::reverse(at, at + width);
  }
  if (dtype == DType::boolean) {
    std::replace_if(elements, elements + data.size(), [](char c) { return c != 0; }, 1);
  }
  return tensor;
}

Tensor read_npy(const std::filesystem::path& path) {
  const std::string bytes = read_file(path, limits::kTensorBytes);
  return with_context(path.string(), [&] { return parse_npy(bytes); });
}

std::string npy_header(DType dtype, const Shape& shape) {
  const std::string_view code = dtype_info(dtype).npy;
  if (code.empty()) fail<Unsupported>("the .npy format has no {}", name_of(dtype));
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 size_of(dtype) == 1 ? '|' : '<', code, fmt::join(shape, ", "),
                                 shape.size() == 1 ? "," : "");
  const std::int64_t length = round_up(std::ssize(text) + 11, 64) - 10;
  text.resize(length - 1, ' ');
  return fmt::format("{}\x01{}{}{}{}\n", kMagic, '\0', static_cast<char>(length & 0xff),
                     static_cast<char>(length >> 8), text);
}

}  // namespace foveal
