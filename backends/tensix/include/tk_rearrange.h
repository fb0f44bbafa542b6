// Routines that move rows between the tiles in DST, or combine whole tiles. Slots count from `slot`.
//
// Transposing the four vectors of a strip gives each row a vector of its own, and the row can then be stored
// anywhere. No arithmetic is done on the way, so every bit is kept and nothing leaks from a neighbour.

#pragma once

#include <cstdint>

#include "tk_sfpu.h"

namespace tk {

#ifndef TRISC_UNPACK

template <uint32_t Into, int32_t Step, int32_t Times>
sfpi_inline void keep_if_taken(int32_t from_start, Bits row) {
#pragma GCC unroll 8
    for (int32_t copy = from_start; copy < from_start + Times; ++copy) {
        const uint32_t place = copy / Step;
        if (copy % Step == 0 && place < 32) write(Into * TILE_VECTORS + vector_of(place / 4, place % 4), row);
    }
}

// `start` counts the rows of `From` as if each were there `Times` over.
template <uint32_t From, uint32_t Into, int32_t Step, int32_t Times = 1>
sfpi_inline void take_strips(int32_t start) {
    const int32_t low = start + 31 * Step * (Step < 0), high = start + 31 * Step * (Step > 0);
#pragma GCC unroll 8
    for (int32_t strip = 0; strip < int32_t{STRIPS}; ++strip) {
        const int32_t row = 4 * Times * strip;
        if (row + 4 * Times <= low || row > high) continue;
        constexpr uint32_t from = From * TILE_VECTORS;
        Bits a = read<Bits>(from + vector_of(strip, 0)), b = read<Bits>(from + vector_of(strip, 1));
        Bits c = read<Bits>(from + vector_of(strip, 2)), d = read<Bits>(from + vector_of(strip, 3));
        sfpi::subvec_transp(a, b, c, d);
        keep_if_taken<Into, Step, Times>(row - start, a);
        keep_if_taken<Into, Step, Times>(row + Times - start, b);
        keep_if_taken<Into, Step, Times>(row + 2 * Times - start, c);
        keep_if_taken<Into, Step, Times>(row + 3 * Times - start, d);
    }
}

// Row r of `Into` becomes row Start + r * Step of `From`, where it has one. `Into` holds a row in each vector.
template <uint32_t From, uint32_t Into, int32_t Step, int32_t Start>
__attribute__((noinline, flatten)) void take_rows(uint32_t slot) {
    at_slot(slot, [] { take_strips<From, Into, Step>(Start); });
}

// The same from a start that changes as the kernel runs, which makes each row's address a calculation.
template <uint32_t From, uint32_t Into, int32_t Step>
__attribute__((noipa, flatten)) void take_rows(uint32_t slot, int32_t start) {
    at_slot(slot, [=] { take_strips<From, Into, Step>(start); });
}

// Row r of `Into` becomes row (32 * part + r) / Times of `From`. Each part has code of its own.
template <uint32_t From, uint32_t Into, int32_t Times, int32_t Part = 0>
__attribute__((noinline)) void repeat_rows(uint32_t slot, int32_t part) {
    if (part == Part) {
        at_slot(slot, []() __attribute__((flatten)) { take_strips<From, Into, 1, Times>(32 * Part); });
    } else if constexpr (Part + 1 < Times) {
        repeat_rows<From, Into, Times, Part + 1>(slot, part);
    }
}

// Every row of `Into` becomes one row of `From`. It needs no joining.
template <uint32_t From, uint32_t Into>
__attribute__((noipa, flatten)) void spread_row(uint32_t slot, uint32_t row) {
    at_slot(slot, [=] {
        const uint32_t strip = opaque(From * TILE_VECTORS + vector_of(row / 4 % STRIPS, 0));
        Bits a = read<Bits>(strip), b = read<Bits>(strip + 1), c = read<Bits>(strip + 8), d = read<Bits>(strip + 9);
        sfpi::subvec_transp(a, b, c, d);
        const vInt which = integer(row % 4);
        v_if(which == 1) { a = b; }
        v_elseif(which == 2) { a = c; }
        v_elseif(which == 3) { a = d; }
        v_endif;
        b = c = d = a;
        sfpi::subvec_transp(a, b, c, d);
#pragma GCC unroll 8
        for (uint32_t each = 0; each < STRIPS; ++each) {
            const uint32_t first = Into * TILE_VECTORS + vector_of(each, 0);
            write(first, a), write(first + 1, b), write(first + 8, c), write(first + 9, d);
        }
    });
}

template <typename Store>
sfpi_inline void join_strips(Store store) {
#pragma GCC unroll 8
    for (uint32_t strip = 0; strip < STRIPS; ++strip) {
        Bits a = read<Bits>(vector_of(strip, 0)), b = read<Bits>(vector_of(strip, 1));
        Bits c = read<Bits>(vector_of(strip, 2)), d = read<Bits>(vector_of(strip, 3));
        sfpi::subvec_transp(a, b, c, d);
        store(vector_of(strip, 0), a), store(vector_of(strip, 1), b);
        store(vector_of(strip, 2), c), store(vector_of(strip, 3), d);
    }
}

// Turns a row in each vector back into a tile.
__attribute__((noinline, flatten)) inline void join_rows(uint32_t slot) {
    at_slot(slot, [] { join_strips([](uint32_t vector, Bits x) { write(vector, x); }); });
}

// The same for values that bf16 holds, and leaves them for tk::pack_verbatim.
__attribute__((noinline, flatten)) inline void join_rows_verbatim(uint32_t slot) {
    at_slot(slot, [] { join_strips([](uint32_t vector, Bits x) { store_verbatim(0, vector, as<vFloat>(x)); }); });
}

constexpr uint32_t row_vector(uint32_t row) { return vector_of(row / 4, row % 4); }

// Runs `work` on tiles that hold a row in each vector.
template <typename Work>
__attribute__((flatten)) inline void in_rows(uint32_t slot, Work work) {
    at_slot(slot, work);
}

// Inside that, for the vector of each of the first rows.
template <typename Body>
sfpi_inline void for_each_row(int32_t rows, Body body) {
#pragma GCC unroll 1
    for (int32_t row = 0; row < rows; ++row) body(opaque(row_vector(row)));
}

template <typename Body>
sfpi_inline void for_each_row_backwards(int32_t rows, Body body) {
#pragma GCC unroll 1
    for (int32_t row = rows - 1; row >= 0; --row) body(opaque(row_vector(row)));
}

// The Walsh-Hadamard transform across `Radix` neighbouring tiles, for each element.
template <uint32_t Radix>
__attribute__((noinline, flatten)) void butterflies(uint32_t slot) {
    static_assert(Radix == 2 || Radix == 4);
    for_each_vector<8>(slot, [](uint32_t) {
        vFloat a = load(0), b = load(1);
        vFloat sum = a + b, difference = sub(a, b);
        if constexpr (Radix == 2) {
            store(0, sum);
            store(1, difference);
        } else {
            vFloat c = load(2), d = load(3);
            vFloat far_sum = c + d, far_difference = sub(c, d);
            vFloat first = sum + far_sum, second = difference + far_difference;
            vFloat third = sub(sum, far_sum), fourth = sub(difference, far_difference);
            store(0, first);
            store(1, second);
            store(2, third);
            store(3, fourth);
        }
    });
}

// Gives each row of a tile a vector of its own. Transposing is its own inverse.
inline void split_rows(uint32_t slot) { join_rows(slot); }

#endif

}  // namespace tk
