// The product of two tiles on the SFPU: fp32 throughout, with NaN and infinity, and far slower than the FPU.

#pragma once

#include <cstdint>

#include "tk_sfpu.h"

namespace tk {

#ifndef TRISC_UNPACK

// Adds column k of `Lhs` times row k of `Rhs`.
template <uint32_t Into, uint32_t Lhs, uint32_t Rhs>
sfpi_inline void add_outer_product(uint32_t k) {
    const uint32_t row = opaque(Rhs * TILE_VECTORS + vector_of(k / 4, 0));
    vFloat a = read_float(row), b = read_float(row + 1), c = read_float(row + 8), d = read_float(row + 9);
    sfpi::subvec_transp(a, b, c, d);
    const vInt which = integer(k % 4);
    v_if(which == 1) { a = b; }
    v_elseif(which == 2) { a = c; }
    v_elseif(which == 3) { a = d; }
    v_endif;
    b = c = d = a;
    sfpi::subvec_transp(a, b, c, d);

    const vInt from_column = lane_col(0) - integer(k & 14);
    const uint32_t column = opaque(Lhs * TILE_VECTORS + vector_of(0, k / 16 * 2 + k % 2));
#pragma GCC unroll 8
    for (uint32_t strip = 0; strip < STRIPS; ++strip) {
        vFloat factor = read_float(column + vector_of(strip, 0));
        v_if(from_column != 0) {
#pragma GCC unroll 7
            for (int lane = 1; lane < 8; ++lane) factor = vFloat(sfpi::subvec_shflror1(factor));
        }
        v_endif;
        const auto add = [&](uint32_t part, vFloat other) __attribute__((always_inline)) {
            store(Into, vector_of(strip, part), mad(factor, other, load(Into, vector_of(strip, part))));
        };
        add(0, a), add(1, b), add(2, c), add(3, d);
    }
}

// `Into` becomes the first `terms` columns of `Lhs` times as many rows of `Rhs`. They count from `slot`.
template <uint32_t Into, uint32_t Lhs, uint32_t Rhs>
__attribute__((noipa, flatten)) void multiply(uint32_t slot, uint32_t terms) {
    at_slot(slot, [=] {
#pragma GCC unroll 32
        for (uint32_t vector = 0; vector < TILE_VECTORS; ++vector) store(Into, vector, 0.0f);
#pragma GCC unroll 1
        for (uint32_t k = 0; k < terms; ++k) add_outer_product<Into, Lhs, Rhs>(k);
    });
}

#endif

}  // namespace tk
