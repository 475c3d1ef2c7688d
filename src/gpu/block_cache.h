#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "gpu/memory.h"

namespace foveal::cuda {

/// Recycles one queue's GPU memory. Its work is in one order, even across streams, so a block can
/// be handed out again while work that used it is still queued. Blocks may outlive the queue.
class BlockCache : public IdleBlocks, public std::enable_shared_from_this<BlockCache> {
 public:
  /// Without `recycles`, a block goes back to `memory` as soon as it is released.
  BlockCache(std::shared_ptr<DeviceMemory> memory, bool recycles);
  ~BlockCache() override;

  CUstream own_stream() const { return own_stream_.get(); }

  /// Work may be queued on `stream` between these calls, and follows all that was queued before.
  /// The stream need not outlive leave().
  void enter(CUstream stream);
  void leave() noexcept;

  /// Between enter() and leave().
  std::shared_ptr<void> allocate(std::size_t bytes);

  void release_idle() override;
  /// Waits for all that was queued.
  void drain() noexcept;
  /// No more work will come: waits, and keeps no block from now on.
  void retire();

 private:
  void give_back(std::size_t bytes, std::shared_ptr<void> block);

  std::shared_ptr<DeviceMemory> memory_;
  bool recycles_;
  std::atomic<bool> retired_ = false;
  Handle<CUstream> own_stream_;
  /// Marks the end of the work on a caller's stream.
  Handle<CUevent> done_;

  std::mutex order_mutex_;
  CUstream stream_;
  bool entered_ = false;

  std::mutex blocks_mutex_;
  std::multimap<std::size_t, std::shared_ptr<void>> idle_;
  std::size_t held_bytes_ = 0;
  std::size_t used_bytes_ = 0;
  std::size_t peak_bytes_ = 0;
};

}  // namespace foveal::cuda
