#pragma once

#include "core/shape.h"
#include "core/text.h"
