#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/options.h"
#include "gpu/kernel.h"
#include "gpu/target.h"
#include "gpu/view.h"
#include "graph/graph.h"
#include "graph/passes/fake_quantize.h"

namespace foveal::cuda {

struct Expression;
class Problem;

/// Thrown when a plan is being made and the node needs values that only a run will have. The node
/// then moves to the eager segment.
struct NeedsData {};

/// A constant in the form that a kernel wants it, made when first needed and shared between plans.
struct Packed {
  /// With `tag`, identifies it.
  Tensor source;
  std::string tag;
  DType dtype = DType::f32;
  Shape shape;
  std::function<Tensor()> make;
};

/// What an operator's lowering works with: one node whose inputs have known shapes. In a captured
/// segment its launches are recorded; in the eager segment they run at once.
///
/// Views arrive with any strides, and floats as f16 or f32 whatever the graph says, so kernels
/// convert as they load and store. A node that only passes elements through may also get them
/// quantized, and then gives its result so. A lowering is not called if every output is known to be
/// empty. It throws Unsupported, before it launches anything, for a form that it cannot run: the
/// node then falls back to the CPU.
class Lowering {
 public:
  virtual ~Lowering() = default;

  virtual const Node& node() const = 0;
  virtual const Target& target() const = 0;
  /// The precision that this node multiplies in.
  virtual Precision precision() const = 0;
  /// Tensor cores are to take each of its weights as the sum of this many fp16 numbers.
  virtual int weight_parts() const = 0;
  /// Its precision is fp32, but tensor cores may take each factor as two fp16 numbers.
  virtual bool splits_factors() const = 0;
  /// Set if it multiplies in 8 bits. The inputs that it multiplies then arrive quantized so.
  virtual std::optional<QuantParams> quantized_input() const { return std::nullopt; }

  /// The graph's own type and shape.
  virtual const Value& input_value(std::size_t index) const = 0;
  virtual const Value& output_value(std::size_t index) const = 0;

  virtual View input(std::size_t index) = 0;
  /// The input's elements on the host. Throws NeedsData in a captured segment unless constant.
  virtual const Tensor& host_input(std::size_t index) = 0;

  /// Memory for an output. `order` and `dtype` are wishes: the view may lie in a Concat's result or
  /// the caller's memory, with other strides and another float type.
  virtual View output(std::size_t index, const Order& order, std::optional<DType> dtype = {}) = 0;
  /// Makes an output a view of memory that exists, in place of calling output().
  virtual void alias(std::size_t index, View view) = 0;
  /// Dense memory that lives until the node is done, or as long as an alias of it.
  virtual View scratch(DType dtype, Shape shape, const Order& order) = 0;
  virtual View upload(Packed constant) = 0;
  void launch(Kernel kernel);
  /// The kernels that `work` launches, which then do not run.
  std::vector<Kernel> collect(const std::function<void()>& work);

  /// Waits, and brings a view to the host. Throws NeedsData in a captured segment.
  virtual Tensor read(const View& view) = 0;
  /// For an output whose size depends on the data, before output(). NeedsData likewise.
  virtual void set_output_shape(std::size_t index, Shape shape) = 0;

  /// Runs the problem's fastest candidate, or its likeliest where nothing is timed.
  virtual void solve(const std::shared_ptr<const Problem>& problem);
  /// The elementwise nodes that were fused behind this one, if it accepts an epilogue. Output 0 is
  /// then the last one's.
  virtual const Expression* epilogue() const { return nullptr; }
  /// Likewise those before it that make its Operator::prologue_input, which then is never stored.
  virtual const Expression* prologue() const { return nullptr; }

  bool has_input(std::size_t index) const { return node().input(index) != kNoValue; }
  bool has_output(std::size_t index) const;
  const Shape& input_shape(std::size_t index) const;
  const Shape& output_shape(std::size_t index) const;
  /// Null unless the input is known without running anything.
  const Tensor* constant(std::size_t index) const;
  /// One of OpInfo::settings, from its attribute or its input. Empty if absent.
  std::vector<std::int64_t> ints(std::string_view attribute);

  View output(std::size_t index) { return output(index, row_major(output_shape(index).size())); }
  View scratch(DType dtype, const Shape& shape) {
    return scratch(dtype, shape, row_major(shape.size()));
  }
  /// A host tensor as it is, or converted to `dtype`.
  View upload(const Tensor& tensor, std::optional<DType> dtype = {});
  /// Converts and broadcasts `from` into `to`.
  void copy(const View& from, const View& to);
  void fill(const View& to, double number);
  /// `view` itself if it is dense in `order` (and of `dtype`), else a copy that is.
  View dense(const View& view, const Order& order, std::optional<DType> dtype = {});
  /// `view` under another shape, copied only if strides cannot express that.
  View reshape(const View& view, const Shape& shape);

 private:
  /// Records or runs it.
  virtual void submit(Kernel kernel) = 0;

  std::vector<Kernel>* collected_ = nullptr;
};

struct Operator {
  /// ONNX's name, or "foveal.<name>" for a native operator.
  std::string_view name;
  /// The attributes that the lowering honours. A node with any other is not lowered.
  std::vector<std::string_view> attributes;
  void (*lower)(Lowering&);
  /// What falls back to the CPU, for the operator table. Empty if nothing does.
  std::string_view limits;
  /// The lowering applies Lowering::epilogue().
  bool accepts_epilogue = false;
  /// The input that the lowering can take as Lowering::prologue(), or -1.
  int prologue_input = -1;
  /// It applies an epilogue that is a FakeQuantize alone.
  bool accepts_quantizer = false;
};

/// Registers operators when the library loads: `const RegisterOperators kName{{...}, {...}};`.
struct RegisterOperators {
  RegisterOperators(std::initializer_list<Operator> operators) noexcept;
};

/// Registers a kernel's switch for --disable when the library loads.
struct RegisterOptimization {
  explicit RegisterOptimization(std::string_view name) noexcept { register_optimization(name); }
};

/// Throws Unsupported if there is none, or it does not know one of the node's attributes.
const Operator& find_operator(const Node& node);
/// find_operator() would find one.
bool has_lowering(const Node& node);
/// By name.
std::vector<const Operator*> all_operators();

}  // namespace foveal::cuda
