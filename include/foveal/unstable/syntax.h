#pragma once

#include "formats/syntax.h"
