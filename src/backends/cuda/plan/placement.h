#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/precision.h"
#include "gpu/view.h"

namespace foveal::cuda {

/// Decides where each value is written: in the caller's memory, inside the result of a Concat that
/// it goes into, or in a buffer of its own.
class Placement {
 public:
  /// `captured` marks the nodes that run on the GPU in a captured segment.
  Placement(const Graph& graph, const Uses& uses, const PrecisionPlan& precisions,
            std::vector<bool> captured, bool concat_in_place);

  /// The caller's memory for graph input or output number `slot`, counting inputs first.
  static View external(const Value& value, int slot);
  /// The caller's memory for a static graph output.
  View output(std::size_t index);

  /// Asking again gives the same view.
  View place(ValueId id, const Order& order, std::optional<DType> wish);

 private:
  std::optional<View> destination(ValueId id, const Order& order);
  std::optional<View> through(const Node& reader, ValueId id, const Order& order);

  const Graph& graph_;
  const Uses& uses_;
  const PrecisionPlan& precisions_;
  std::vector<bool> captured_;
  bool concat_in_place_;
  std::vector<std::optional<View>> placed_;
  std::vector<std::optional<View>> outputs_;
};

/// A new buffer for features. Channels-last pixels start on 16 bytes, as tensor cores need.
View allocate_features(std::shared_ptr<Buffer> buffer, DType dtype, const Shape& shape,
                       const Order& order);

/// The type and shape of a static value.
DType type_of(const Value& value);
const Shape& shape_of(const Value& value);

}  // namespace foveal::cuda
