#pragma once

#include <string>
#include <vector>

#include "core/log.h"
#include "foveal/options.h"

namespace foveal {

class Signature;

struct Notice {
  LogLevel level;
  std::string message;
};

/// A pipeline opens several models, and one line about the device or an option serves them all.
void log_once(LogLevel level, const std::string& message);

/// What to say of the options that the caller `gave` and that cannot take effect. It is a warning
/// unless the engine does what they ask anyway.
std::vector<Notice> idle_options(const Options& gave, const Options& settled,
                                 const Signature& signature);

}  // namespace foveal
