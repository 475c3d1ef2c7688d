#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

#include "foveal/tensor.h"

namespace foveal::python {

inline constexpr const char* kCapsuleName = "dltensor";
inline constexpr const char* kVersionedCapsuleName = "dltensor_versioned";

/// DLPack's number for the legacy default stream, whose null handle would be ambiguous.
inline constexpr std::intptr_t kLegacyStreamNumber = 1;

inline DLDataType dlpack_type(DType dtype) {
  DLDataTypeCode code = kDLFloat;
  if (dtype == DType::bf16) code = kDLBfloat;
  if (dtype >= DType::i8 && dtype <= DType::i64) code = kDLInt;
  if (dtype >= DType::u8 && dtype <= DType::u64) code = kDLUInt;
  if (dtype == DType::boolean) code = kDLBool;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(size_of(dtype) * 8), 1};
}

}  // namespace foveal::python
