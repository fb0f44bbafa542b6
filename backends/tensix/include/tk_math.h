// Every vector function.

#pragma once

#include "tk_activations.h"
#include "tk_sines.h"
