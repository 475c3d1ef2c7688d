#pragma once

#include <cstdint>
#include <string>

namespace foveal {

/// What a layer that needs more than fp16 gets.
enum class Remedy : std::uint8_t {
  /// For rounded weights: it holds each as two fp16 numbers, and multiplies twice.
  split_weights,
  /// Its result is stored in fp32. A convolution or product that reads it still rounds it.
  fp32_storage,
  /// For rounded inputs: they are stored in fp32. It takes each input and weight as two fp16
  /// numbers, and multiplies three times.
  split_factors,
  /// For inputs that two fp16 numbers cannot hold, or a layer that cannot split them: they are
  /// stored in fp32, and it multiplies in fp32.
  fp32_inputs,
  /// It multiplies in fp32, and so does the next convolution or product, with fp32 between them.
  /// Otherwise values that overflow would only do so one layer later.
  fp32_results,
};

/// A layer that measurement found to need more than fp16.
struct RaisedLayer {
  enum class Cause : std::uint8_t {
    rounding,
    range,
    coordinates,
    /// It lies in a subgraph, which is not measured.
    nested,
    /// A run reported it.
    overflow,
  };

  /// As nodes_for() takes it.
  std::string name;
  Remedy remedy = Remedy::fp32_results;
  Cause cause = Cause::rounding;

  friend bool operator==(const RaisedLayer&, const RaisedLayer&) = default;
};

}  // namespace foveal
