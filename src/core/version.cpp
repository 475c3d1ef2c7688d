#include "foveal/version.h"

namespace foveal {

std::string_view version() { return FOVEAL_VERSION; }

}  // namespace foveal
