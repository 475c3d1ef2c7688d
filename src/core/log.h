#pragma once

// The command and the Python module use all of this too.
#include "foveal/unstable/log.h"
