#pragma once

#include "core/option_table.h"
