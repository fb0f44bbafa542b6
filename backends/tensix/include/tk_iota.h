// Positions as values, for the body of tk::for_each_vector.

#pragma once

#include <cstdint>

#include "tk_sfpu.h"

#ifndef TRISC_UNPACK

namespace tk {

// By shifts and additions, since Wormhole's SFPU cannot multiply integers.
template <int32_t Factor>
sfpi_inline vInt times(vInt n) {
    if constexpr (Factor < 0) {
        return -times<-Factor>(n);
    } else if constexpr (Factor == 1) {
        return n;
    } else if constexpr (Factor % 2 == 1) {
        return times<Factor - 1>(n) + n;
    } else {
        constexpr int shift = __builtin_ctz(Factor);
        return times<(Factor >> shift)>(n) << shift;
    }
}

// start + row * RowStep + column * ColStep, for each lane's row and column in the tile.
template <int32_t RowStep, int32_t ColStep>
sfpi_inline vInt iota(uint32_t vector, int32_t start) {
    vInt position = integer(start + first_row(vector) * RowStep + first_col(vector) * ColStep);
    if constexpr (RowStep != 0) position += times<RowStep>(lane_row(0));
    if constexpr (ColStep != 0) position += times<ColStep>(lane_col(0));
    return position;
}

}  // namespace tk

#endif
