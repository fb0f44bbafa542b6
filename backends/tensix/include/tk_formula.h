// For the host: the functions of runtime scalars that C++ lacks, in double precision.

#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace tk::formula {

using namespace std;

inline double maximum(double a, double b) { return std::isnan(b) ? b : std::max(a, b); }
inline double minimum(double a, double b) { return std::isnan(b) ? b : std::min(a, b); }
inline double rsqrt(double x) { return 1 / std::sqrt(x); }
inline double sigmoid(double x) { return 1 / (1 + exp(-x)); }
inline double silu(double x) { return maximum(x, -1000) * sigmoid(x); }
inline double gelu(double x) { return maximum(x, -64) * std::erfc(-x / sqrt(2.0)) / 2; }
inline double relu(double x) { return maximum(x, 0); }
inline double to_float(double n) { return static_cast<float>(n); }
inline double to_int(double x) { return std::isnan(x) ? 0 : std::trunc(std::clamp(x, -0x1p31, 0x1p31 - 1)); }

inline double round_bf16(double x) {
    const uint32_t bits = std::bit_cast<uint32_t>(static_cast<float>(x));
    return std::isnan(x) ? x : std::bit_cast<float>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

}  // namespace tk::formula
