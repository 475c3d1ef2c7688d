#pragma once

#include <memory>

#include "foveal/device.h"

struct CUevent_st;

namespace foveal::python {

/// The point that a stream's queue had reached when the event was made. Copies share it.
class Event {
 public:
  Event(Device device, Stream stream);

  /// Work queued on `stream` from now on starts after this point.
  void precede(Stream stream) const;
  void wait() const;
  bool reached() const;

 private:
  Device device_;
  Stream stream_;
  std::shared_ptr<CUevent_st> handle_;
};

/// Blocks until the stream's queue is empty.
void wait_for(Device device, Stream stream);

/// Holds memory that queued work still uses, so that its owner cannot recycle it too soon.
void hold_until(Event event, std::shared_ptr<const void> memory);

/// Lets go of the held memory whose event has been reached.
void release_held_memory();

}  // namespace foveal::python
