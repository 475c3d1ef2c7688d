#pragma once

#include "core/error.h"
#include "core/file.h"
