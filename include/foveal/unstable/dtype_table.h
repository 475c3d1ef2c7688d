#pragma once

#include "core/dtype_table.h"
