#pragma once

#include "foveal/detector.h"
#include "foveal/device.h"
#include "foveal/embedder.h"
#include "foveal/engine.h"
#include "foveal/error.h"
#include "foveal/faces.h"
#include "foveal/image.h"
#include "foveal/nms.h"
#include "foveal/options.h"
#include "foveal/stream.h"
#include "foveal/tensor.h"
#include "foveal/version.h"
