// Moves a subblock between consecutive slots of DST and a buffer, in which its rows are `row_stride` tiles apart.

#pragma once

#include <cstdint>

#include "api/compute/common.h"
#include "api/compute/tile_move_copy.h"

namespace tk {

template <uint32_t Rows, uint32_t Cols>
ALWI void copy_tiles(uint32_t cb, uint32_t first, uint32_t slot, uint32_t row_stride = Cols) {
    for (uint32_t row = 0; row < Rows; ++row) {
        for (uint32_t col = 0; col < Cols; ++col) copy_tile(cb, first + row * row_stride + col, slot++);
    }
}

template <uint32_t Rows, uint32_t Cols>
ALWI void pack_tiles(uint32_t slot, uint32_t cb, uint32_t first, uint32_t row_stride = Cols) {
    for (uint32_t row = 0; row < Rows; ++row) {
        for (uint32_t col = 0; col < Cols; ++col) pack_tile<true>(slot++, cb, first + row * row_stride + col);
    }
}

}  // namespace tk
