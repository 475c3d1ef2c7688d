#pragma once

#include "core/convert.h"
#include "core/shape.h"
