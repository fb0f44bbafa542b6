// Keeps the 32 largest integers in each column of two tiles, by a sorting network whose wires are whole rows.

#pragma once

#include <cstdint>

#include "tk_rearrange.h"

#ifndef TRISC_UNPACK

namespace tk {

// The hardware's swap sorts bits by sign and magnitude, so these move as floats but never meet arithmetic.
template <uint32_t Slot>
sfpi_inline vFloat read_row(uint32_t row) {
    return as<vFloat>(read_int(Slot * TILE_VECTORS + vector_of(row / 4, row % 4)));
}

template <uint32_t Slot>
sfpi_inline void write_row(uint32_t row, vFloat keys) {
    write(Slot * TILE_VECTORS + vector_of(row / 4, row % 4), keys);
}

template <bool Rising>
sfpi_inline void exchange(vFloat& first, vFloat& second) {
    auto [least, most] = sfpi::min_max(first, second);
    first = Rising ? least : most, second = Rising ? most : least;
}

template <bool Rising>
sfpi_inline void merge_four(vFloat& a, vFloat& b, vFloat& c, vFloat& d) {
    exchange<Rising>(a, c), exchange<Rising>(b, d), exchange<Rising>(a, b), exchange<Rising>(c, d);
}

// Sorts eight rows. Those that rise and then fall, or the reverse, are `Bitonic` and take fewer swaps.
template <uint32_t Slot, bool Rising, bool Bitonic>
sfpi_inline void sort_eight(uint32_t first) {
    vFloat a = read_row<Slot>(first), b = read_row<Slot>(first + 1), c = read_row<Slot>(first + 2);
    vFloat d = read_row<Slot>(first + 3), e = read_row<Slot>(first + 4), f = read_row<Slot>(first + 5);
    vFloat g = read_row<Slot>(first + 6), h = read_row<Slot>(first + 7);
    if constexpr (!Bitonic) {
        merge_four<true>(a, b, c, d), exchange<true>(b, c);
        merge_four<false>(e, f, g, h), exchange<false>(f, g);
    }
    exchange<Rising>(a, e), exchange<Rising>(b, f), exchange<Rising>(c, g), exchange<Rising>(d, h);
    merge_four<Rising>(a, b, c, d), merge_four<Rising>(e, f, g, h);
    write_row<Slot>(first, a), write_row<Slot>(first + 1, b), write_row<Slot>(first + 2, c);
    write_row<Slot>(first + 3, d), write_row<Slot>(first + 4, e), write_row<Slot>(first + 5, f);
    write_row<Slot>(first + 6, g), write_row<Slot>(first + 7, h);
}

// Passes each set of four rows that lie eight apart through `network`.
template <uint32_t Slot, typename Network>
sfpi_inline void across_eights(Network network) {
#pragma GCC unroll 8
    for (uint32_t row = 0; row < 8; ++row) {
        vFloat a = read_row<Slot>(row), b = read_row<Slot>(row + 8);
        vFloat c = read_row<Slot>(row + 16), d = read_row<Slot>(row + 24);
        network(row, a, b, c, d);
        write_row<Slot>(row, a), write_row<Slot>(row + 8, b), write_row<Slot>(row + 16, c), write_row<Slot>(row + 24, d);
    }
}

// Ends a merge: the first two eights go one way, and the last two perhaps the other.
template <uint32_t Slot, bool FirstRising, bool LastRising>
sfpi_inline void finish_eights() {
    sort_eight<Slot, FirstRising, true>(0), sort_eight<Slot, FirstRising, true>(8);
    sort_eight<Slot, LastRising, true>(16), sort_eight<Slot, LastRising, true>(24);
}

// Between two's complement and an order by sign and magnitude, in either direction.
__attribute__((noinline, flatten)) inline void mirror_negatives(uint32_t slot) {
    at_slot(slot, [] {
        vInt magnitude = 0x7fffffff;
#pragma GCC unroll 32
        for (uint32_t vector = 0; vector < TILE_VECTORS; ++vector) {
            vInt n = read_int(vector);
            v_if(n < 0) { n ^= magnitude; }
            v_endif;
            write(vector, n);
        }
    });
}

// With a row in each vector. The larger of a falling and a rising run, row by row, are bitonic and the top half.
template <uint32_t Kept, uint32_t New>
__attribute__((noinline, flatten)) void merge_rows(uint32_t slot) {
    at_slot(slot, [] {
        sort_eight<New, true, false>(0), sort_eight<New, false, false>(8);
        sort_eight<New, true, false>(16), sort_eight<New, false, false>(24);
        across_eights<New>([](uint32_t, auto& a, auto& b, auto& c, auto& d) { exchange<true>(a, b), exchange<false>(c, d); });
        finish_eights<New, true, false>();
        across_eights<New>([](uint32_t, auto& a, auto& b, auto& c, auto& d) { merge_four<true>(a, b, c, d); });
        finish_eights<New, true, true>();
        across_eights<Kept>([](uint32_t row, auto& a, auto& b, auto& c, auto& d) {
            a = larger(a, read_row<New>(row)), b = larger(b, read_row<New>(row + 8));
            c = larger(c, read_row<New>(row + 16)), d = larger(d, read_row<New>(row + 24));
            merge_four<false>(a, b, c, d);
        });
        finish_eights<Kept, false, false>();
    });
}

// The columns of the tile `Kept` slots on are falling, and stay so. The tile `New` slots on is spoilt.
template <uint32_t Kept, uint32_t New, bool Signed>
inline void keep_largest(uint32_t slot) {
    for (uint32_t each : {slot + Kept, slot + New}) {
        if constexpr (Signed) mirror_negatives(each);
        split_rows(each);
    }
    merge_rows<Kept, New>(slot);
    join_rows(slot + Kept);
    if constexpr (Signed) mirror_negatives(slot + Kept);
}

}  // namespace tk

#endif
