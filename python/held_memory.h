#pragma once

#include <memory>

#include "foveal/unstable/event.h"

namespace foveal::python {

/// Holds memory that queued work still uses, so that its owner cannot recycle it too soon.
void hold_until(Event event, std::shared_ptr<const void> memory);

/// Lets go of the held memory whose event has been reached.
void release_held_memory();

}  // namespace foveal::python
