// Routines on a whole tile, in place in DST.
//
// A strip is four rows of the tile: four vectors, for the even and odd columns of two faces. A vector's
// 32 lanes are 4 rows of 8. Lanes move along a row by rotation, and between rows by transposing four vectors.

#pragma once

#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "tk_exact.h"

namespace tk {

enum class op { add, maximum, minimum, maximum_unguarded, minimum_unguarded, iadd, imaximum, iminimum, imaximum_natural };

constexpr uint32_t STRIPS = 8;

constexpr uint32_t vector_of(uint32_t strip, uint32_t part) {
    return (strip & 4) * 4 + (strip & 3) * 2 + (part & 2) * 4 + (part & 1);
}

template <op Op>
using Operand = std::conditional_t<Op >= op::iadd, vInt, vFloat>;

// The type in which an element of either kind moves unchanged.
using Bits = std::conditional_t<DST_ACCUM_MODE, vInt, vFloat>;

template <typename Vector>
sfpi_inline Vector read(uint32_t vector) {
    if constexpr (std::is_same_v<Vector, vInt>) {
        return read_int(vector);
    } else {
        return read_float(vector);
    }
}

template <op Op>
sfpi_inline Operand<Op> apply(Operand<Op> a, Operand<Op> b) {
    if constexpr (Op == op::add || Op == op::iadd) {
        return a + b;
    } else if constexpr (Op == op::maximum_unguarded || Op == op::imaximum_natural) {
        return larger(a, b);
    } else if constexpr (Op == op::minimum_unguarded) {
        return smaller(a, b);
    } else if constexpr (Op == op::maximum || Op == op::imaximum) {
        return maximum(a, b);
    } else {
        return minimum(a, b);
    }
}

template <op Op>
sfpi_inline Operand<Op> rounded(Operand<Op> total) {
    if constexpr (Op == op::add) {
        return round_for_dst(total);
    } else {
        return total;
    }
}

template <int Lanes, typename Vector>
sfpi_inline Vector rotate(Vector v) {
#pragma GCC unroll 4
    for (int lane = 0; lane < Lanes; ++lane) v = Vector(sfpi::subvec_shflror1(v));
    return v;
}

template <typename Vector>
sfpi_inline void fill_strip(uint32_t strip, Vector a, Vector b, Vector c, Vector d) {
    write(vector_of(strip, 0), a);
    write(vector_of(strip, 1), b);
    write(vector_of(strip, 2), c);
    write(vector_of(strip, 3), d);
}

// Every row of the tile becomes the one whose four parts are the four rows of lanes of `parts`.
template <typename Vector>
sfpi_inline void fill_rows(Vector parts) {
    Vector a = parts, b = parts, c = parts, d = parts;
    sfpi::subvec_transp(a, b, c, d);
#pragma GCC unroll 8
    for (uint32_t strip = 0; strip < STRIPS; ++strip) fill_strip(strip, a, b, c, d);
}

template <op Op>
sfpi_inline Operand<Op> fold_strips(uint32_t part) {
    auto total = read<Operand<Op>>(vector_of(0, part));
#pragma GCC unroll 8
    for (uint32_t strip = 1; strip < STRIPS; ++strip) {
        total = apply<Op>(total, read<Operand<Op>>(vector_of(strip, part)));
    }
    return total;
}

// Every element becomes the reduction of its column.
template <op Op>
__attribute__((noinline, flatten)) void fold_rows(uint32_t slot) {
    at_slot(slot, [] {
        auto a = fold_strips<Op>(0), b = fold_strips<Op>(1), c = fold_strips<Op>(2), d = fold_strips<Op>(3);
        sfpi::subvec_transp(a, b, c, d);
        fill_rows(rounded<Op>(apply<Op>(apply<Op>(a, b), apply<Op>(c, d))));
    });
}

// Every element becomes the reduction of its row, in the first `Rows`. The row goes on in the tiles that lie
// `Offsets` slots further on.
template <op Op, uint32_t Rows = 32, uint32_t... Offsets>
__attribute__((noinline, flatten)) void fold_cols(uint32_t slot) {
    at_slot(slot, [] {
#pragma GCC unroll 8
        for (uint32_t strip = 0; strip < Rows / 4; ++strip) {
            auto total = read<Operand<Op>>(vector_of(strip, 0));
#pragma GCC unroll 3
            for (uint32_t part = 1; part < 4; ++part) {
                total = apply<Op>(total, read<Operand<Op>>(vector_of(strip, part)));
            }
#pragma GCC unroll 4
            for (uint32_t part = 0; part < 4; ++part) {
                ((total = apply<Op>(total, read<Operand<Op>>(Offsets * TILE_VECTORS + vector_of(strip, part)))), ...);
            }
            // Longest rotation first, so that all lanes add the same pairs and round alike.
            total = apply<Op>(total, rotate<4>(total));
            total = apply<Op>(total, rotate<2>(total));
            total = rounded<Op>(apply<Op>(total, rotate<1>(total)));
            fill_strip(strip, total, total, total, total);
        }
    });
}

// Row 0 is copied to every row.
__attribute__((noinline, flatten)) inline void spread_rows(uint32_t slot) {
    at_slot(slot, [] {
        Bits a = read<Bits>(vector_of(0, 0)), b = read<Bits>(vector_of(0, 1));
        Bits c = read<Bits>(vector_of(0, 2)), d = read<Bits>(vector_of(0, 3));
        sfpi::subvec_transp(a, b, c, d);
        fill_rows(a);
    });
}

// Column 0 is copied to every column, in the first `Rows`.
template <uint32_t Rows = 32>
__attribute__((noinline, flatten)) void spread_cols(uint32_t slot) {
    at_slot(slot, [] {
        vInt column = lane_col(0);
#pragma GCC unroll 8
        for (uint32_t strip = 0; strip < Rows / 4; ++strip) {
            Bits v = read<Bits>(vector_of(strip, 0));
            v_if(column != 0) {
#pragma GCC unroll 7
                for (int lane = 1; lane < 8; ++lane) v = Bits(sfpi::subvec_shflror1(v));
            }
            v_endif;
            fill_strip(strip, v, v, v, v);
        }
    });
}

// Every element becomes the float or integer with these bits.
__attribute__((noipa, flatten)) inline void fill(uint32_t slot, uint32_t fill_bits) {
    at_slot(slot, [=] {
        Bits value = as<Bits>(vUInt(fill_bits));
#pragma GCC unroll 32
        for (uint32_t vector = 0; vector < TILE_VECTORS; ++vector) write(vector, value);
    });
}

// Runs `body` for each vector, on the elements with row * RowStep + column * ColStep >= limit.
template <int RowStep, int ColStep, typename Body>
sfpi_inline void past_limit(int32_t limit, Body body) {
    static_assert((RowStep * RowStep <= 1 || RowStep == 32) && ColStep * ColStep <= 1);
    vInt excess = integer(-limit);
    if constexpr (RowStep == 1) excess += lane_row(0);
    if constexpr (RowStep == -1) excess -= lane_row(0);
    if constexpr (RowStep == 32) excess += lane_row(0) << 5;
    if constexpr (ColStep == 1) excess += lane_col(0);
    if constexpr (ColStep == -1) excess -= lane_col(0);
    // One test serves all the parts of a strip if the columns do not count, and all the strips if the rows do not.
    constexpr uint32_t strips = RowStep ? 1 : STRIPS, parts = ColStep ? 1 : 4;
#pragma GCC unroll 32
    for (uint32_t test = 0; test < TILE_VECTORS / (strips * parts); ++test) {
        const uint32_t strip = test * parts / 4, part = test * parts % 4, vector = vector_of(strip, part);
        int32_t start = first_row(vector) * RowStep + first_col(vector) * ColStep;
        v_if(excess + start >= 0) {
#pragma GCC unroll 8
            for (uint32_t n = 0; n < strips * parts; ++n) body(vector_of(strip + n / parts, part + n % parts));
        }
        v_endif;
    }
}

// `noipa`, because SFPI 7.87 crashes on a copy of this in which only the fill is a constant.
template <int RowStep, int ColStep>
__attribute__((noipa, flatten)) void fill_from(uint32_t slot, int32_t limit, uint32_t fill_bits) {
    at_slot(slot, [=] {
        Bits fill = as<Bits>(vUInt(fill_bits));
        past_limit<RowStep, ColStep>(limit, [&](uint32_t vector) { write(vector, fill); });
    });
}

template <int RowStep, int ColStep, uint32_t From, uint32_t Into>
__attribute__((noipa, flatten)) void copy_from(uint32_t slot, int32_t limit) {
    at_slot(slot, [=] {
        past_limit<RowStep, ColStep>(limit, [](uint32_t vector) {
            write(Into * TILE_VECTORS + vector, read<Bits>(From * TILE_VECTORS + vector));
        });
    });
}

// Calls `cut` with a limit that fits the SFPU's tests, unless no element is past it.
template <int RowStep, int ColStep, typename Cut>
inline void if_any_past(int32_t limit, Cut cut) {
    constexpr int32_t most = 31 * ((RowStep > 0) * RowStep + (ColStep > 0) * ColStep);
    constexpr int32_t least = 31 * (RowStep + ColStep) - most;
    if (limit <= most) cut(limit < least ? least : limit);
}

// Elements with row * RowStep + column * ColStep >= limit become the float or integer with these bits.
template <int RowStep, int ColStep>
inline void mask(uint32_t slot, int32_t limit, uint32_t fill_bits) {
    if (limit <= 31 * ((RowStep < 0) * RowStep + (ColStep < 0) * ColStep)) return fill(slot, fill_bits);
    if_any_past<RowStep, ColStep>(limit, [=](int32_t near) { fill_from<RowStep, ColStep>(slot, near, fill_bits); });
}

// The same elements of the tile `Into` slots on become those of the tile `From` slots on.
template <int RowStep, int ColStep, uint32_t From, uint32_t Into>
inline void choose(uint32_t slot, int32_t limit) {
    if_any_past<RowStep, ColStep>(limit, [=](int32_t near) { copy_from<RowStep, ColStep, From, Into>(slot, near); });
}

template <op Op, uint32_t... Offsets>
sfpi_inline void combine_pair(uint32_t place) {
    auto even = read<Operand<Op>>(place), odd = read<Operand<Op>>(place + 1);
#pragma GCC unroll 8
    for (uint32_t offset : {Offsets...}) {
        even = apply<Op>(even, read<Operand<Op>>(offset * TILE_VECTORS + place));
        odd = apply<Op>(odd, read<Operand<Op>>(offset * TILE_VECTORS + place + 1));
    }
    write(place, rounded<Op>(even));
    write(place + 1, rounded<Op>(odd));
}

// The tile in `slot` is combined with those that lie so many slots further on.
template <op Op, uint32_t... Offsets>
__attribute__((noinline)) void combine(uint32_t slot) {
    for_each_strip<4>(slot, [](uint32_t) {
        combine_pair<Op, Offsets...>(0);
        combine_pair<Op, Offsets...>(8);
    });
}

// The same in the first rows and columns alone.
template <uint32_t Rows, uint32_t Cols, op Op, uint32_t... Offsets>
__attribute__((noinline)) void combine_lanes(uint32_t slot) {
    for_lanes<Rows, Cols, Cols / 8, 4>(slot, [](uint32_t) {
        combine_pair<Op, Offsets...>(0);
        if constexpr (Cols == 32) combine_pair<Op, Offsets...>(8);
    });
}

}  // namespace tk
