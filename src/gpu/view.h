#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "foveal/tensor.h"

namespace foveal::cuda {

/// A block of GPU memory, which may not exist yet. Its start is aligned to 16 bytes or more.
struct Buffer {
  enum class Kind : std::uint8_t {
    arena,     ///< At `offset` in the context's arena, once the memory plan has placed it.
    external,  ///< A graph input or output, found at run time in `slot` of the pointer table.
    constant,  ///< Made by `contents` and uploaded to `memory` before its first use.
    resident,  ///< At `memory`.
  };

  Kind kind = Kind::arena;
  std::size_t bytes = 0;
  std::size_t offset = 0;
  int slot = 0;
  std::function<Tensor()> contents;
  std::mutex upload_mutex;
  std::shared_ptr<void> memory;
};

/// Axes from the outermost in memory to the innermost.
using Order = std::vector<int>;

Order row_major(std::size_t rank);
/// Axis 1 innermost.
Order channels_last(std::size_t rank);

/// A tensor as strides over a buffer. Layout is nothing but strides, so Transpose, Slice, Split and
/// most Reshapes cost nothing. The shape is always ONNX's own, and offset and strides count
/// elements.
struct View {
  std::shared_ptr<Buffer> buffer;
  /// As stored, which for floats may differ from the graph's type.
  DType dtype = DType::f32;
  Shape shape;
  Shape strides;
  std::int64_t offset = 0;

  /// A view of all of `buffer`, whose `bytes` it sets.
  static View over(std::shared_ptr<Buffer> buffer, DType dtype, Shape shape, const Order& order);

  std::size_t rank() const { return shape.size(); }
  std::int64_t count() const;
  /// The elements from the start of the buffer to the end of the view's last one.
  std::int64_t extent() const;
  Order order() const;
  /// Laid out in `order` without gaps.
  bool is_dense(const Order& order) const;
  /// Can `lanes` neighbours along `axis` move as one aligned word, from any multiple of `lanes`?
  bool is_vectorizable(int axis, int lanes) const;

  /// Axis i of the result is axis `axes[i]` of this.
  View permuted(const std::vector<int>& axes) const;
  View sliced(int axis, std::int64_t start, std::int64_t count, std::int64_t step = 1) const;
  /// NumPy's broadcasting, through strides of 0.
  View broadcast_to(const Shape& target) const;
  /// Nothing if strides cannot express it.
  std::optional<View> reshaped(const Shape& target) const;

  /// The same elements at the same indices.
  bool same_as(const View& other) const;
  /// False only if the two surely share no byte.
  bool may_overlap(const View& other) const;
};

/// Merges the neighbouring axes that all of `views`, which share a shape, cross with one stride,
/// and drops axes of size 1. At least one axis stays.
void coalesce(std::vector<View>& views);

}  // namespace foveal::cuda
