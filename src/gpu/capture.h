#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "gpu/gpu.h"

namespace foveal::cuda {

/// A stream capture that the caller has begun, as in `with torch.cuda.graph(...)`.
class Capture {
 public:
  /// Nothing unless `stream` is capturing.
  static std::optional<Capture> of(CUstream stream);

  /// Work in equal captures is in one order: they are the same graph and the same stream.
  bool operator==(const Capture&) const = default;

  /// Differs between any two captures in the process.
  cuuint64_t id() const { return id_; }
  CUgraph graph() const { return graph_; }

  /// The nodes that the stream's next work must follow.
  std::vector<CUgraphNode> leaves() const;
  void set_leaves(std::vector<CUgraphNode> nodes) const;

  /// Keeps `resource` until the graph and every executable made from it are destroyed, and
  /// release_destroyed_graphs() has been called.
  void retain(std::shared_ptr<const void> resource) const;

 private:
  CUstream stream_ = nullptr;
  cuuint64_t id_ = 0;
  CUgraph graph_ = nullptr;
};

/// Frees what destroyed graphs retained. The driver reports them on a thread that may not call it.
void release_destroyed_graphs();

/// The graph of what `launch` queues on the stream that it is given, for a library that cannot add
/// nodes itself. Null where the GPU cannot capture without disturbing other threads.
///
/// While a stream of the primary context captures, a device-wide synchronization on any thread
/// fails, and fails the capture too. A green context's stream is exempt, so one of those is used.
/// NVIDIA does not document the exemption; tests/python/test_graph_capture.py checks it.
Handle<CUgraph> capture_privately(const Gpu& gpu, const std::function<void(CUstream)>& launch);

/// Throws Unsupported, saying that the run cannot be captured, and why.
[[noreturn]] void refuse_capture(std::string_view reason);

}  // namespace foveal::cuda
