#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "foveal/options.h"
#include "gpu/gpu.h"
#include "gpu/view.h"

namespace foveal::cuda {

/// A convolution and what follows it, in the terms of cuDNN's graph API. No view is external.
struct CudnnProblem {
  struct Pointwise {
    enum class Kind : std::uint8_t { add, multiply, relu, sigmoid, silu };

    Kind kind = Kind::add;
    /// For add and multiply, with the result's rank: a bias has size 1 on all axes but the
    /// channels.
    std::optional<View> operand;
  };

  View x;
  View weights;
  View y;
  Shape pads_before;
  Shape pads_after;
  Shape strides;
  Shape dilations;
  Precision precision = Precision::fp16;
  std::vector<Pointwise> epilogue;

  /// Everything but y.
  std::vector<View> reads() const;
};

/// cuDNN's per-thread state, borrowed from a pool because making one takes milliseconds.
class CudnnHandle;
std::shared_ptr<CudnnHandle> borrow_cudnn(const Gpu& gpu);

/// One of cuDNN's ways to solve a problem, and others with the same shapes and strides.
class CudnnPlan {
 public:
  virtual ~CudnnPlan() = default;

  /// Such as "cudnn engine 5".
  virtual std::string name() const = 0;
  virtual std::size_t workspace_bytes() const = 0;
  /// For restore_cudnn_plan(), in another process.
  virtual std::string save() const = 0;
  virtual void launch(CudnnHandle& handle, const CudnnProblem& problem, std::byte* arena,
                      void* workspace, CUstream stream) const = 0;
  /// Puts the same launch in an empty CUDA graph, if the engine can. Only those that cuDNN compiles
  /// at run time can, and the others must be captured.
  virtual bool populate(CudnnHandle& handle, const CudnnProblem& problem, std::byte* arena,
                        void* workspace, CUgraph graph) const = 0;
};

/// The best `count` plans by cuDNN's heuristics that keep to the precision, sum in fp32, are
/// deterministic and fit the workspace. Some are compiled, which takes tenths of a second each.
std::vector<std::shared_ptr<const CudnnPlan>> find_cudnn_plans(const Gpu& gpu,
                                                               const CudnnProblem& problem,
                                                               std::size_t count,
                                                               std::size_t workspace_limit);

/// Throws DeviceError if cuDNN refuses it, or it needs compiling and may not be.
std::shared_ptr<const CudnnPlan> restore_cudnn_plan(const Gpu& gpu, const CudnnProblem& problem,
                                                    const std::string& saved, bool may_compile);

/// Loads cuDNN 9, or throws DeviceError saying how to get it.
const Library& cudnn_library();
/// Such as "9.19.0".
std::string cudnn_version();

}  // namespace foveal::cuda
