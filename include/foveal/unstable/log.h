#pragma once

#include "core/log.h"
