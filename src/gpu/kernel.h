#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/tensor_map.h"
#include "gpu/view.h"

namespace foveal::cuda {

/// One launch of a device function that NVRTC compiles on demand.
///
/// The function takes `const Args& a`, a struct generated from the calls below: a view becomes a
/// `Tensor<T, rank>` (device/prelude.cuh) and a value an int or a float. In a plan that is
/// specialized to its shape the compiler sees all their sizes, strides and values as literals;
/// otherwise they arrive at launch, and one compiled kernel serves every shape. Constants, types
/// and ranks are always compiled in, so they should depend on the node but not on the size of the
/// image.
class Kernel {
 public:
  /// `file` is a path under src/. Both outlive the kernel.
  Kernel(std::string_view file, std::string_view function) : file_(file), function_(function) {}

  Kernel& reads(std::string_view name, View view);
  /// Also for memory that is both read and written.
  Kernel& writes(std::string_view name, View view);
  /// `a.tensor_map`: the address of its descriptor. reads() must name its memory too.
  Kernel& tensor_map(TensorMap map);
  /// `a.<name>`: an int.
  Kernel& value(std::string_view name, std::int64_t number);
  /// `a.<name>`: a float.
  Kernel& real(std::string_view name, float number);
  /// `constexpr int <name>`.
  Kernel& constant(std::string_view name, std::int64_t number);
  /// `using <name> = <the device's name for dtype>`.
  Kernel& type(std::string_view name, DType dtype);
  /// Generated source, placed after Args and before the file.
  Kernel& code(std::string_view source);

  /// A launch with no blocks is skipped.
  Kernel& grid(std::int64_t x, std::int64_t y = 1, std::int64_t z = 1);
  /// `kThreads` on the device; 256 unless set. Blocks have one dimension.
  Kernel& block(int threads, int blocks_per_sm = 0);
  /// On Hopper, runs every `blocks` neighbouring blocks as a cluster.
  Kernel& cluster(int blocks);
  /// Enough blocks for `count` threads. The function checks `thread_index() < count`.
  Kernel& cover(std::int64_t count);
  /// The size of `dynamic_shared()`.
  Kernel& shared(std::size_t bytes);
  /// Forbids fused multiply-add, for arithmetic that must equal the CPU's bit for bit.
  Kernel& exact_math();
  /// The function calls await_inputs() itself, and before that touches nothing but constants.
  Kernel& awaits_inputs_itself();

  struct Operand {
    std::string name;
    View view;
    bool written = false;
  };
  struct Scalar {
    std::string name;
    std::int32_t bits = 0;
    bool is_float = false;
  };

  std::string_view function() const { return function_; }
  const std::vector<Operand>& operands() const { return operands_; }
  const std::vector<Scalar>& scalars() const { return scalars_; }
  const std::optional<TensorMap>& tensor_map() const { return tensor_map_; }
  const std::array<unsigned, 3>& blocks() const { return blocks_; }
  int threads() const { return threads_; }
  std::size_t shared_bytes() const { return shared_bytes_; }
  bool is_exact() const { return exact_; }
  bool is_empty() const { return blocks_[0] == 0 || blocks_[1] == 0 || blocks_[2] == 0; }

  /// Equal for two kernels exactly when their unspecialized source is, and cheaper than it.
  std::string signature() const;
  std::string source(bool specialized) const;
  /// The name of the __global__ function in source().
  std::string entry() const { return std::string(function_) + "_kernel"; }
  /// Appends the words that source() expects after the pointers.
  void append_sizes(std::vector<std::uint64_t>& words) const;

 private:
  bool needs_wide_index() const;

  std::string_view file_;
  std::string_view function_;
  std::vector<Operand> operands_;
  std::vector<Scalar> scalars_;
  std::optional<TensorMap> tensor_map_;
  std::string declarations_;
  std::string code_;
  std::array<unsigned, 3> blocks_{1, 1, 1};
  std::int64_t covered_ = -1;
  int threads_ = 256;
  int blocks_per_sm_ = 0;
  int cluster_ = 1;
  std::size_t shared_bytes_ = 0;
  bool exact_ = false;
  bool awaits_itself_ = false;
};

/// The device's name for a type, such as "half".
std::string_view device_type(DType dtype);

}  // namespace foveal::cuda
