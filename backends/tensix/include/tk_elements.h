// A data mover's work on single elements. `Bits` is uint16_t for bf16, and uint32_t for f32 and i32.
//
// The routines are not inlined, since Wormhole's reader has only 16 KiB for code.

#pragma once

#include <cstdint>

#include "tk_dataflow.h"
#include "tk_index.h"

namespace tk {

constexpr int32_t TILE_SIDE = 32, TILE_ELEMENTS = TILE_SIDE * TILE_SIDE;

template <typename Bits>
FORCE_INLINE volatile tt_l1_ptr Bits* elements_at(uint32_t l1) {
    return reinterpret_cast<volatile tt_l1_ptr Bits*>(l1);
}

// A tile is four row-major faces of 16 by 16. Only the low five bits of each coordinate count.
constexpr uint32_t place_in_tile(uint32_t row, uint32_t col) {
    return (row & 16) * 32 + (col & 16) * 16 + (row & 15) * 16 + (col & 15);
}

// Zeroes `count` neighbours in memory, a word at a time where it can.
template <typename Bits>
FORCE_INLINE void zero_run(uint32_t l1, uint32_t count) {
    const uint32_t end = l1 + count * sizeof(Bits);
    if (l1 % 4 != 0 && l1 < end) *elements_at<Bits>(l1) = 0, l1 += sizeof(Bits);
    for (; l1 + 4 <= end; l1 += 4) *elements_at<uint32_t>(l1) = 0;
    if (l1 < end) *elements_at<Bits>(l1) = 0;
}

template <typename Bits>
__attribute__((noinline)) void zero_from(uint32_t tile, int32_t row_step, int32_t col_step, int32_t limit) {
    for (int32_t row = 0; row < TILE_SIDE; ++row, limit -= row_step) {
        for (int32_t face_col = 0; face_col < TILE_SIDE; face_col += 16) {
            const int32_t kept = col_step ? min(max(limit - face_col, 0), 16) : limit > 0 ? 16 : 0;
            zero_run<Bits>(tile + (place_in_tile(row, face_col) + kept) * sizeof(Bits), 16 - kept);
        }
    }
}

// Zeroes the elements of a tile with row * RowStep + column * ColStep >= limit.
template <typename Bits, int32_t RowStep, int32_t ColStep>
FORCE_INLINE void zero_padding(uint32_t tile, int32_t limit) {
    if (limit <= (TILE_SIDE - 1) * (RowStep + ColStep)) zero_from<Bits>(tile, RowStep, ColStep, max(limit, 0));
}

}  // namespace tk
