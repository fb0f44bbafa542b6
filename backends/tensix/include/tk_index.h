// Index arithmetic that C++'s operators lack. Indices are signed, and division rounds down.

#pragma once

#include <cstdint>

namespace tk {

constexpr int32_t min(int32_t a, int32_t b) { return a < b ? a : b; }

constexpr int32_t max(int32_t a, int32_t b) { return a < b ? b : a; }

// The divisor is positive.
constexpr int32_t floor_div(int32_t a, int32_t divisor) { return a / divisor - (a % divisor < 0); }

constexpr int32_t floor_mod(int32_t a, int32_t divisor) { return a % divisor + (a % divisor < 0 ? divisor : 0); }

}  // namespace tk
