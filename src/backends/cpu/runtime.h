#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <string_view>

#include "foveal/tensor.h"

/// ONNX Runtime's C interface. The first call loads the library, or throws DeviceError.
namespace foveal::cpu {

const OrtApi& ort();
const OrtEnv* ort_environment();
const OrtMemoryInfo* host_memory();

/// Releases a status, and throws it as one line unless it is null.
void check(OrtStatus* status);

/// Shares the value's memory. `what` names it in errors.
Tensor tensor_of(const OrtValue* value, std::string_view what,
                 std::shared_ptr<const void> owner = {});

}  // namespace foveal::cpu
