// Fills a tile with runs of elements from a panel of `Tiles` tiles in this core's L1. `R` is as in tk_gather.h.
//
// `locate(face, row, col)` finds a run: the `row`th down the upper or lower `face`, and the `col`th across the tile.
// It counts the panel's elements as they are stored. A run that is outside the panel is left holding anything.

#pragma once

#include <cstdint>

#include "tk_gather.h"

namespace tk {

// Of an element of a panel that is `Cols` tiles wide.
template <int32_t Cols>
constexpr uint32_t place_in_panel(uint32_t row, uint32_t col) {
    return (row / TILE_SIDE * Cols + col / TILE_SIDE) * TILE_ELEMENTS + place_in_tile(row, col);
}

// Calls `copy(face, row, col, to)` for every `Down`th run down each face, and every `Across`th across.
template <typename R, int32_t Down, int32_t Across, typename Copy>
FORCE_INLINE void for_runs(uint32_t tile, Copy copy) {
#pragma GCC unroll 1
    for (int32_t col = 0; col < R::COLS / R::RUN; col += Across) {
#pragma GCC unroll 1
        for (int32_t face = 0; face * 16 < R::ROWS; ++face) {
            const int32_t rows = min(R::ROWS - face * 16, 16) / R::HEIGHT;
            uint32_t to = tile + place_in_tile(face * 16, col * R::RUN) * R::ELEMENT_BYTES;
#pragma GCC unroll 1
            for (int32_t row = 0; row < rows; row += Down, to += Down * R::HEIGHT * 16 * R::ELEMENT_BYTES) {
                copy(face, row, col, to);
            }
        }
    }
}

// The NoC copies the pieces, so a write barrier must follow.
template <typename R, uint32_t Tiles, typename Locate>
__attribute__((noinline)) void shuffle(uint32_t panel, uint32_t tile, Locate given) {
    static_assert(R::PIECE_BYTES % NOC_L1_WRITE_ALIGNMENT_BYTES == 0);
    const Locate locate = given;  // In registers, which the NoC's commands cannot be thought to change.
    noc_async_write_one_packet_set_state(get_noc_addr(tile), R::PIECE_BYTES);
    for_runs<R, 1, 1>(tile, [&](int32_t face, int32_t row, int32_t col, uint32_t to) __attribute__((always_inline)) {
        const uint32_t offset = locate(face, row, col), from = panel + offset * R::ELEMENT_BYTES;
        if (offset >= Tiles * TILE_ELEMENTS) return;
        noc_async_write_one_packet_with_state(from, to);
        if constexpr (R::PIECES == 2) noc_async_write_one_packet_with_state(from + R::FACE_BYTES, to + R::FACE_BYTES);
    });
}

// For runs too short for the NoC. Four rows go at a time, so that the waits for L1 overlap, and single bf16 go two
// columns at a time, so that stores are of whole words.
template <typename R, uint32_t Tiles, typename Locate>
__attribute__((noinline)) void shuffle_words(uint32_t panel, uint32_t tile, Locate given) {
    constexpr int32_t ACROSS = R::PIECE_BYTES == 2 ? 2 : 1, ROW_WORDS = 4 * R::ELEMENT_BYTES;
    const Locate locate = given;
    invalidate_l1_cache();
    asm volatile("" ::: "memory");
    const auto find = [&](int32_t face, int32_t row, int32_t col) __attribute__((always_inline)) {
        const uint32_t offset = locate(face, row, col);
        const uint32_t from = panel + (offset < Tiles * TILE_ELEMENTS ? offset : 0) * R::ELEMENT_BYTES;
        return reinterpret_cast<const typename R::Word*>(from);
    };
    for_runs<R, 4, ACROSS>(tile, [&](auto face, auto row, auto col, uint32_t to) __attribute__((always_inline)) {
        uint32_t words[4][2];
#pragma GCC unroll 4
        for (int32_t n = 0; n < 4; ++n) {
            const auto from = find(face, row + n, col);
            words[n][0] = from[0];
            if constexpr (ACROSS == 2) words[n][1] = *find(face, row + n, col + 1);
            if constexpr (R::WORDS == 2) words[n][1] = from[1];
        }
#pragma GCC unroll 4
        for (int32_t n = 0; n < 4; ++n) {
            elements_at<uint32_t>(to)[n * ROW_WORDS] = ACROSS == 2 ? words[n][0] | words[n][1] << 16 : words[n][0];
            if constexpr (R::WORDS == 2) elements_at<uint32_t>(to)[n * ROW_WORDS + 1] = words[n][1];
        }
    });
}

// A row and a column of a panel.
struct Spot {
    int32_t row, col;
};

// For a tile whose rows go along those of a panel `Cols` tiles wide, at any alignment. `locate(row, col)` finds an
// element. Sixteen that lie in one row are in two faces at most, whose words are shifted into place.
template <typename R, uint32_t Tiles, int32_t Cols, typename Locate>
__attribute__((noinline)) void shuffle_spans(uint32_t panel, uint32_t tile, Locate given) {
    using Bits = std::conditional_t<R::ELEMENT_BYTES == 2, uint16_t, uint32_t>;
    constexpr uint32_t WORDS = R::WORDS, IS_HALF = R::ELEMENT_BYTES == 2;
    const Locate locate = given;
    invalidate_l1_cache();
    asm volatile("" ::: "memory");
    const auto address = [&](int32_t row, int32_t col) __attribute__((always_inline)) {
        const uint32_t offset = place_in_panel<Cols>(row, col);
        return panel + (offset < Tiles * TILE_ELEMENTS ? offset : 0) * R::ELEMENT_BYTES;
    };
#pragma GCC unroll 1
    for (int32_t run = 0; run < R::ROWS * R::COLS / 16; ++run) {
        const int32_t row = run / (R::COLS / 16), col = run % (R::COLS / 16) * 16;
        const uint32_t to = tile + place_in_tile(row, col) * R::ELEMENT_BYTES;
        const Spot first = locate(row, col);
        if (first.row != locate(row, col + 15).row) {
#pragma GCC unroll 1
            for (int32_t n = 0; n < 16; ++n) {
                const Spot each = locate(row, col + n);
                elements_at<Bits>(to)[n] = *reinterpret_cast<const Bits*>(address(each.row, each.col));
            }
            continue;
        }
        const uint32_t skipped = (first.col & 15) >> IS_HALF;
        const auto left = reinterpret_cast<const uint32_t*>(address(first.row, first.col & ~15)) + skipped;
        const auto right = reinterpret_cast<const uint32_t*>(address(first.row, (first.col & ~15) + 16));
        uint32_t words[WORDS + IS_HALF];
#pragma GCC unroll 16
        for (uint32_t n = 0; n < WORDS + IS_HALF; ++n) {
            words[n] = (n + skipped < WORDS ? left : right + skipped - WORDS)[n];
        }
        if constexpr (IS_HALF) {
            if (first.col & 1) {
#pragma GCC unroll 8
                for (uint32_t n = 0; n < WORDS; ++n) words[n] = words[n] >> 16 | words[n + 1] << 16;
            }
        }
#pragma GCC unroll 16
        for (uint32_t n = 0; n < WORDS; ++n) elements_at<uint32_t>(to)[n] = words[n];
    }
}

}  // namespace tk
