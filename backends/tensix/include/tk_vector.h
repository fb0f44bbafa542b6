// The loop over a tile's vectors, and the ways into and out of a vector register.
//
// A vector is every other element of four rows of a 16x16 face. Bit 0 of its number picks the odd columns,
// bits 1 and 2 the four rows, and bits 3 and 4 the face.

#pragma once

#include <cstdint>

#include "llk_math_eltwise_unary_sfpu.h"
#include "sfpi.h"

namespace tk {

using sfpi::as;
using sfpi::vFloat;
using sfpi::vInt;
using sfpi::vUInt;

constexpr uint32_t TILE_VECTORS = 32;

sfpi_inline vInt read_int(uint32_t vector) { return sfpi::dst_reg[vector].mode<sfpi::DataLayout::I32>(); }

sfpi_inline vFloat read_float(uint32_t vector) {
    return sfpi::dst_reg[vector].mode<DST_ACCUM_MODE ? sfpi::DataLayout::F32 : sfpi::DataLayout::F16b>();
}

// What a store to 16-bit DST, which truncates, should be given.
sfpi_inline vFloat round_for_dst(vFloat x) {
    if constexpr (DST_ACCUM_MODE) {
        return x;
    } else {
        return as<vFloat>(sfpi::convert<sfpi::vFloat16b>(x, sfpi::RoundMode::Nearest));
    }
}

sfpi_inline void write(uint32_t vector, vInt n) { sfpi::dst_reg[vector].mode<sfpi::DataLayout::I32>() = n; }

// 32 bits are stored as an integer's, since the store for floats flushes subnormals.
sfpi_inline void write(uint32_t vector, vFloat x) {
    if constexpr (DST_ACCUM_MODE) {
        write(vector, as<vInt>(x));
    } else {
        sfpi::dst_reg[vector].mode<sfpi::DataLayout::F16b>() = x;
    }
}

// An offset counts slots, and a place counts vectors.

sfpi_inline vFloat load(uint32_t offset, uint32_t place = 0) { return read_float(offset * TILE_VECTORS + place); }

sfpi_inline vInt load_int(uint32_t offset, uint32_t place = 0) { return read_int(offset * TILE_VECTORS + place); }

sfpi_inline void store(uint32_t offset, uint32_t place, vFloat x) {
    write(offset * TILE_VECTORS + place, round_for_dst(x));
}

sfpi_inline void store_int(uint32_t offset, uint32_t place, vInt n) { write(offset * TILE_VECTORS + place, n); }

// For tk::pack_verbatim, and fit for nothing else: the top 16 bits, not shuffled into DST's own order.
sfpi_inline void store_verbatim(uint32_t offset, uint32_t place, vFloat x) {
    __builtin_rvtt_sfpstore(x.get(), (offset * TILE_VECTORS + place) * sfpi::SFP_DESTREG_STRIDE,
                            sfpi::SFPSTORE_MOD0_FMT_HI16, sfpi::SFPSTORE_ADDR_MODE_NOINC);
}

sfpi_inline void store_verbatim(uint32_t offset, vFloat x) { store_verbatim(offset, 0, x); }

sfpi_inline void store(uint32_t offset, vFloat x) { store(offset, 0, x); }

sfpi_inline void store_int(uint32_t offset, vInt n) { store_int(offset, 0, n); }

sfpi_inline vFloat constant(float value) { return vFloat(value); }

sfpi_inline vFloat scalar(uint32_t bits) { return as<vFloat>(vUInt(bits)); }

// For a number that becomes part of an instruction. SFPI 7.87 crashes if the optimiser works such an instruction out
// on only some paths, as it does from a loop's counter. So the number is a constant or, behind the asm, unknown.
sfpi_inline int32_t opaque(int32_t value) {
    if (!__builtin_constant_p(value)) asm("" : "+r"(value));
    return value;
}

sfpi_inline vInt integer(int32_t value) { return vInt(opaque(value)); }

sfpi_inline vFloat in_register(float value) { return constant(value); }

template <typename Whole>
sfpi_inline vInt in_register(Whole value) { return integer(value); }

constexpr uint16_t first_row(uint32_t vector) { return (vector & 16) + (vector & 6) * 2; }

constexpr uint16_t first_col(uint32_t vector) { return (vector & 8) * 2 + (vector & 1); }

// Twice the lane's number: 16 * row + column, within the vector.
sfpi_inline vUInt lane_position() { return as<vUInt>(vInt(sfpi::vConstTileId)); }

sfpi_inline vInt lane_row(uint32_t vector) {
    vInt row = as<vInt>(lane_position() >> 4);
    return row + vInt(first_row(vector));
}

sfpi_inline vInt lane_col(uint32_t vector) {
    vInt col = as<vInt>(lane_position() & 15);
    return col + vInt(first_col(vector));
}

// Runs `work` with vector 0 at the start of a DST slot, once the FPU has finished.
template <typename Work>
sfpi_inline void at_slot(uint32_t slot, Work work) {
    // This ends a basic block. Within one, the compiler replays earlier instructions even across a call that
    // has recorded others over them.
    asm goto("" :::: start);
start:
    _llk_math_eltwise_sfpu_start_(slot);
    work();
    _llk_math_eltwise_sfpu_done_();
}

template <int Unroll, uint32_t Step, typename Body, typename... Vectors>
sfpi_inline void visit(uint32_t first, uint32_t count, Body body, Vectors... held) {
#pragma GCC unroll Unroll
    for (uint32_t n = 0; n < count; ++n) {
        body(first + n * Step, held...);
        sfpi::dst_reg += Step;
    }
}

// Each of the `constants` is loaded once, holds a register throughout, and is passed to the body.
template <int Unroll = 1, typename Body, typename... Numbers>
__attribute__((flatten)) inline void for_each_vector(uint32_t first_slot, Body body, Numbers... constants) {
    at_slot(first_slot, [&] { visit<Unroll, 1>(0, TILE_VECTORS, body, in_register(constants)...); });
}

// Inside such a body, for each of the first tiles in turn. Its number is a constant there.
template <uint32_t Tiles, typename Body>
sfpi_inline void for_each_tile(Body body) {
    if constexpr (Tiles > 1) for_each_tile<Tiles - 1>(body);
    body(Tiles - 1);
}

// The body takes places 0 and 1: four rows of one face.
template <int Unroll = 1, typename Body, typename... Numbers>
__attribute__((flatten)) inline void for_each_pair(uint32_t first_slot, Body body, Numbers... constants) {
    at_slot(first_slot, [&] { visit<Unroll, 2>(0, TILE_VECTORS / 2, body, in_register(constants)...); });
}

// One instruction steps over three vectors at most.
template <uint32_t Vectors>
sfpi_inline void skip() {
    if constexpr (Vectors > 3) skip<Vectors - 3>();
    if constexpr (Vectors > 0) sfpi::dst_reg += Vectors > 3 ? 3 : Vectors;
}

// The body takes places 0, 1, 8 and 9: four rows of the tile.
template <int Unroll = 1, typename Body>
__attribute__((flatten)) inline void for_each_strip(uint32_t first_slot, Body body) {
    at_slot(first_slot, [&] {
#pragma GCC unroll 1
        for (uint32_t first = 0; first < TILE_VECTORS; first += TILE_VECTORS / 2) {
            visit<Unroll, 2>(first, 4, body);
            skip<8>();  // the right-hand face
        }
    });
}

// As the three above, for a body that takes `Width` vectors, but only in a tile's first rows and columns.
template <uint32_t Rows, uint32_t Cols, uint32_t Width, int Unroll = 1, typename Body>
__attribute__((flatten)) inline void for_lanes(uint32_t first_slot, Body body) {
    static_assert(Rows % 4 == 0 && (Rows <= 16 || Rows == 32) && (Cols == 32 || (Cols == 16 && Width < 4)));
    constexpr uint32_t in_face = (Rows < 16 ? Rows : 16) / 2, step = Width < 2 ? 1 : 2;
    constexpr uint32_t stride = Cols == 32 && Width < 4 ? 8 : 16, stop = Rows == 32 ? 32 : 16;
    at_slot(first_slot, [&] {
#pragma GCC unroll 1
        for (uint32_t first = 0; first < stop; first += stride) {
            visit<Unroll, step>(first, in_face / step, body);
            if constexpr (stride < stop) skip<stride - in_face>();
        }
    });
}

}  // namespace tk
