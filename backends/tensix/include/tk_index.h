// Index arithmetic that C++'s operators lack. Indices are signed, and division rounds down.

#pragma once

#include <cstdint>

namespace tk {

constexpr int32_t min(int32_t a, int32_t b) { return a < b ? a : b; }

constexpr int32_t max(int32_t a, int32_t b) { return a < b ? b : a; }

constexpr int32_t clamp(int32_t a, int32_t low, int32_t high) { return min(max(a, low), high); }

// An index into an axis as numpy takes it: from the end if it is negative. One that is outside gives `size`.
constexpr int32_t wrap(int32_t a, int32_t size) { return a < -size || a >= size ? size : a < 0 ? a + size : a; }

// The divisor is positive.
constexpr int32_t floor_div(int32_t a, int32_t divisor) { return a / divisor - (a % divisor < 0); }

constexpr int32_t floor_mod(int32_t a, int32_t divisor) { return a % divisor + (a % divisor < 0 ? divisor : 0); }

}  // namespace tk
