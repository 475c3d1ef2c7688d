#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>

#include "foveal/unstable/dtype_table.h"

namespace foveal::python {

inline constexpr const char* kCapsuleName = "dltensor";
inline constexpr const char* kVersionedCapsuleName = "dltensor_versioned";

/// DLPack's number for the legacy default stream, whose null handle would be ambiguous.
inline constexpr std::intptr_t kLegacyStreamNumber = 1;

inline DLDataType dlpack_type(DType dtype) {
  const DTypeInfo& type = dtype_info(dtype);
  return {static_cast<std::uint8_t>(type.code), static_cast<std::uint8_t>(type.size * 8), 1};
}

}  // namespace foveal::python
