#include "vision/preprocess.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "core/convert.h"
#include "core/error.h"
#include "core/parallel.h"
#include "graph/native_op.h"
#include "vision/nodes.h"
#include "vision/resize.h"
#include "vision/resize_math.h"

namespace foveal::vision {
namespace {

constexpr int kLevels = 256;

std::array<float, 3> triple(const Node& node, std::string_view key) {
  const std::vector<float> values = node.get_floats(key);
  return {values.at(0), values.at(1), values.at(2)};
}

/// For each channel, what each pixel value becomes, and then the fill.
Tensor value_table(const Preprocess& op) {
  std::vector<float> values;
  for (int channel = 0; channel < 3; ++channel) {
    for (int pixel = 0; pixel < kLevels; ++pixel) {
      values.push_back(normalize(pixel, op.gain[channel], op.bias[channel]));
    }
    values.push_back(op.fill[channel]);
  }
  if (op.dtype == DType::u8) std::ranges::transform(values, values.begin(), to_byte);
  return convert(make_tensor(values), op.dtype);
}

/// What of the row's target lies on the canvas. All zeros if nothing does.
Rect visible_part(const ImageRow& row, Size canvas) {
  if (is_blank(row)) return {};
  const Rect target = row.target;
  const int left = std::max(target.x, 0);
  const int top = std::max(target.y, 0);
  const int right = std::min(target.x + target.width, canvas.width);
  const int bottom = std::min(target.y + target.height, canvas.height);
  return right > left && bottom > top ? Rect{left, top, right - left, bottom - top} : Rect{};
}

/// One image's part of the output. `Word` is any type of the elements' size.
template <class Word>
class Canvas {
 public:
  Canvas(const Preprocess& op, const Tensor& values, Size size, Word* data)
      : op_(op),
        values_(static_cast<const Word*>(values.data())),
        size_(size),
        data_(data),
        step_(is_planar(op.layout) ? 1 : op.channels()),
        plane_(is_planar(op.layout) ? std::ptrdiff_t{size.width} * size.height : 1) {}

  void draw(const ImageRow& row) const {
    const Rect target = visible_part(row, size_);
    for (int y = 0; y < size_.height; ++y) {
      if (y < target.y || y >= target.y + target.height) {
        fill(y, 0, size_.width);
      } else {
        fill(y, 0, target.x);
        fill(y, target.x + target.width, size_.width);
      }
    }
    if (target.width == 0) return;
    resize(row, target, op_.filter, [&](int y, const std::uint8_t* line, PixelBytes bytes) {
      write(at(target.x, y), line, bytes, target.width);
    });
  }

 private:
  Word* at(int x, int y) const { return data_ + (std::ptrdiff_t{y} * size_.width + x) * step_; }
  const Word* values_of(std::ptrdiff_t channel) const { return values_ + channel * (kLevels + 1); }

  void fill(int y, int begin, int end) const {
    for (int channel = 0; channel < op_.channels(); ++channel) {
      const Word value = values_of(channel)[kLevels];
      Word* out = at(begin, y) + channel * plane_;
      for (int x = 0; x < end - begin; ++x) out[x * step_] = value;
    }
  }

  void write(Word* __restrict out, const std::uint8_t* line, PixelBytes bytes, int count) const {
    if (op_.colours == Colours::grey) {
      for (int x = 0; x < count; ++x, line += bytes.size) {
        out[x] = values_[luma(line[bytes.red], line[bytes.green], line[bytes.blue])];
      }
      return;
    }
    if (op_.colours == Colours::bgr) std::swap(bytes.red, bytes.blue);
    for (int x = 0; x < count; ++x, line += bytes.size, out += step_) {
      out[0] = values_of(0)[line[bytes.red]];
      out[plane_] = values_of(1)[line[bytes.green]];
      out[2 * plane_] = values_of(2)[line[bytes.blue]];
    }
  }

  const Preprocess& op_;
  const Word* values_;
  Size size_;
  Word* data_;
  std::ptrdiff_t step_;
  std::ptrdiff_t plane_;
};

template <class Word>
void draw_all(const Preprocess& op, const Tensor& table, Size size, const Tensor& output) {
  const Tensor values = value_table(op);
  const auto rows = static_cast<std::size_t>(table.shape()[0]);
  parallel_for(rows, [&](std::size_t index) {
    Word* data = static_cast<Word*>(output.data()) + index * (output.size() / rows);
    Canvas<Word>(op, values, size, data).draw(table_row(table, index));
  });
}

void infer(const Node& node, std::span<const Value* const> inputs, std::span<Value> outputs) {
  const Preprocess op = Preprocess::from_node(node);
  const std::int64_t rows = table_rows(*inputs[0]);
  const Size size = canvas_size(inputs[1]->shape.value_or(Shape{}));
  Shape shape{size.height, size.width};
  shape.insert(is_planar(op.layout) ? shape.begin() : shape.end(), op.channels());
  if (has_batch_axis(op.layout)) {
    shape.insert(shape.begin(), rows);
  } else if (rows != 1) {
    fail("the model takes one image at a time, not {}", rows);
  }
  outputs[0].dtype = op.dtype;
  outputs[0].shape = std::move(shape);
}

void run(const Node& node, std::span<const Tensor* const> inputs, std::span<const Tensor> outputs) {
  const Preprocess op = Preprocess::from_node(node);
  const auto draw = op.dtype == DType::f32   ? draw_all<float>
                    : op.dtype == DType::f16 ? draw_all<std::uint16_t>
                                             : draw_all<std::uint8_t>;
  draw(op, *inputs[0], canvas_size(inputs[1]->shape()), outputs[0]);
}

const RegisterNativeOp kPreprocess(
    {.name = "Preprocess", .infer = infer, .run = run, .info = {.batch = batch::per_image}});

}  // namespace

Node Preprocess::to_node(ValueId table, ValueId canvas, ValueId output) const {
  const auto list = [](const std::array<float, 3>& values) {
    return std::vector<float>(values.begin(), values.end());
  };
  return {.op = "Preprocess",
          .domain = std::string(kNativeDomain),
          .opset = 1,
          .name = "foveal/Preprocess",
          .inputs = {table, canvas},
          .outputs = {output},
          .attributes = {{"filter", static_cast<std::int64_t>(filter)},
                         {"colours", static_cast<std::int64_t>(colours)},
                         {"layout", static_cast<std::int64_t>(layout)},
                         {"dtype", static_cast<std::int64_t>(dtype)},
                         {"gain", list(gain)},
                         {"bias", list(bias)},
                         {"fill", list(fill)}}};
}

Preprocess Preprocess::from_node(const Node& node) {
  return {.filter = static_cast<Filter>(node.get_int("filter")),
          .colours = static_cast<Colours>(node.get_int("colours")),
          .layout = static_cast<Layout>(node.get_int("layout")),
          .dtype = static_cast<DType>(node.get_int("dtype")),
          .gain = triple(node, "gain"),
          .bias = triple(node, "bias"),
          .fill = triple(node, "fill")};
}

}  // namespace foveal::vision
