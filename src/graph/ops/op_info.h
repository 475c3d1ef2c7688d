#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/fold/fold.h"
#include "graph/ops/batch_rules.h"
#include "graph/ops/shapes/rules.h"

namespace foveal {

enum class OpKind : std::uint8_t {
  other,
  /// Each element of the result comes from the inputs' elements at its position, broadcast.
  elementwise,
  /// The first input's elements, in the same order, under another shape.
  reshape,
  /// Elements of the first input that strides can address, as in Transpose and Slice.
  view,
  concat,
  /// Any other choice among the first input's elements, as in Gather and MaxPool.
  selection,
  /// A convolution or matrix product, which tensor cores speed up.
  product,
};

/// Why the values around an operator may need more than fp16.
enum class NumericRole : std::uint8_t {
  plain,
  /// Its inputs are positions, where fp16 is half a pixel coarse above 512.
  takes_coordinates,
  /// Likewise its inputs after the first, which say where to read that one.
  samples,
  /// Its result may pass 65504 for ordinary features, as sums and squares do.
  may_overflow,
  /// Its result may be as large as its inputs.
  keeps_magnitude,
};

/// What the passes and back ends know of an operator. The records of ONNX's are in op_info.cpp,
/// and a NativeOp brings its own.
struct OpInfo {
  OpKind kind = OpKind::other;
  /// Without one, the operator's schema in libonnx infers its outputs.
  rules::Rule shape;
  /// Computes it from constants. Without one, an Evaluator does.
  folding::Folder* folder = nullptr;
  /// A reshape needs none. For any other kind, null counts as batch::none.
  batch::Rule* batch = nullptr;
  NumericRole role = NumericRole::plain;
  /// The attributes that later opsets turned into the second, third and further inputs.
  std::array<std::string_view, 4> settings;

  /// Its inputs after the first are most often constants, which a back end packs for its kernels.
  bool has_weights = false;
  /// Its last input may be the shape of its result.
  bool takes_shape = false;
  /// It repeats a few elements into many.
  bool repeats = false;
  /// It reads its input's shape, and none of its elements.
  bool reads_only_shape = false;
  /// The size of its result depends on the inputs' elements.
  bool is_sized_by_data = false;
  /// Two runs differ. is_random() also knows the nodes for which that depends on the settings.
  bool is_random = false;

  /// It only rearranges elements, so on a GPU it most often launches nothing.
  bool only_moves() const {
    return kind == OpKind::reshape || kind == OpKind::view || kind == OpKind::concat;
  }
};

/// An operator without a record gets the defaults, which assume nothing.
const OpInfo& op_info(const Node& node);

/// The index of the input that holds one of OpInfo::settings. Past the node's inputs if none does.
std::size_t setting_input(const Node& node, std::string_view name);

/// A list of integers, from its attribute or its input. Empty if it is left out, and nothing if
/// only a run gives it.
std::optional<std::vector<std::int64_t>> setting_ints(const Node& node, Operands inputs,
                                                      std::string_view name);

}  // namespace foveal
