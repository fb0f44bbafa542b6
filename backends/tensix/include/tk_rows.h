// Moves tiles to and from a row-major tensor, whose pages are its rows. `Size` is an element's bytes.
//
// DRAM is slow at pieces as small as a face's row, and on Blackhole cannot align them. So long pieces go between
// the tensor and `scratch`, and the NoC rearranges them within L1.

#pragma once

#include <cstdint>

#include "tk_elements.h"

namespace tk {

// The bytes that scratch has for each row of a tile.
constexpr int32_t ROW_BYTES = 256;

// Copies the first `rows` by `cols` of a tile from or to rows that are `pitch` bytes apart.
template <int32_t Size, bool IntoTile>
__attribute__((noinline)) void rearrange(uint32_t tile, uint32_t first_row, int32_t pitch, int32_t rows, int32_t cols) {
    for (int32_t row = 0; row < rows; ++row) {
        for (int32_t col = 0; col < min(cols, TILE_SIDE); col += 16) {
            const uint32_t in_tile = tile + place_in_tile(row, col) * Size, in_row = first_row + row * pitch + col * Size;
            noc_async_read<16 * Size>(get_noc_addr(IntoTile ? in_row : in_tile), IntoTile ? in_tile : in_row, 16 * Size);
        }
    }
}

// Neighbouring tiles of a tensor: `rows` pages from `page` on, and of each the columns from `col` up to `stop`.
// In L1 the tiles are `step` slots apart. Those before column 0 are left out.
struct Band {
    int32_t page, rows, col, stop, step;
};

template <int32_t Size, bool IntoTile, typename Tensor>
__attribute__((noinline)) void move_band(const Tensor& tensor, Band band, uint32_t first_tile, uint32_t scratch_cb) {
    const uint32_t scratch = get_write_ptr(scratch_cb);
    for (int32_t col = max(band.col, 0); col < band.stop; col += ROW_BYTES / Size) {
        const int32_t cols = min(band.stop - col, ROW_BYTES / Size);
        if constexpr (IntoTile) {
            for (int32_t row = 0; row < band.rows; ++row) {
                noc_async_read(tensor.get_noc_addr(band.page + row, col * Size), scratch + row * ROW_BYTES, cols * Size);
            }
            noc_async_read_barrier();
        }
        for (int32_t done = 0; done < cols; done += TILE_SIDE) {
            const uint32_t tile = first_tile + (col + done - band.col) * band.step * TILE_SIDE * Size;
            rearrange<Size, IntoTile>(tile, scratch + done * Size, ROW_BYTES, band.rows, cols - done);
        }
        noc_async_read_barrier();
        if constexpr (!IntoTile) {
            for (int32_t row = 0; row < band.rows; ++row) {
                noc_async_write(scratch + row * ROW_BYTES, tensor.get_noc_addr(band.page + row, col * Size), cols * Size);
            }
            noc_async_writes_flushed();
        }
    }
}

// One tile of a flat vector, which is a single page: `count` elements from `first` on.
template <int32_t Size, bool IntoTile, typename Tensor>
__attribute__((noinline)) void move_flat(
    const Tensor& tensor, int32_t first, int32_t count, uint32_t tile, uint32_t scratch_cb) {
    const uint32_t scratch = get_write_ptr(scratch_cb);
    const uint64_t elements = tensor.get_noc_addr(0, static_cast<uint32_t>(first) * Size);
    if constexpr (IntoTile) {
        noc_async_read(elements, scratch, count * Size);
        noc_async_read_barrier();
    }
    rearrange<Size, IntoTile>(tile, scratch, TILE_SIDE * Size, (count + TILE_SIDE - 1) / TILE_SIDE, TILE_SIDE);
    noc_async_read_barrier();
    if constexpr (!IntoTile) {
        noc_async_write(scratch, elements, count * Size);
        noc_async_writes_flushed();
    }
}

}  // namespace tk
