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

// An element of a tile of indices.
FORCE_INLINE int32_t lookup(uint32_t tile, int32_t row, int32_t col) {
    return elements_at<int32_t>(tile)[place_in_tile(row, col)];
}

// `run` if each aligned run of that many elements holds one index, so that it can be fetched as one piece; else 1.
__attribute__((noinline)) inline int32_t shared_run(uint32_t tile, int32_t run) {
    invalidate_l1_cache();
    const auto* indices = elements_at<int32_t>(tile);
    for (int32_t start = 0; run > 1 && start < TILE_ELEMENTS; start += run) {
        const int32_t first = indices[start];
        for (int32_t step = 1; step < run; ++step) {
            if (indices[start + step] != first) return 1;
        }
    }
    return run;
}

// Where a run of elements starts in a tensor, and how many elements its row has from there on.
struct Piece {
    int32_t page, row, col, available;
};

constexpr Piece OUTSIDE{0, 0, 0, 0};

// The NoC cannot move less than 16 aligned bytes, so a gather reads the chunk that holds each piece.
// A chunk has a slot of twice its size in scratch, where it can be given the alignment that it has at the source.
constexpr uint32_t CHUNK_BYTES = 64, SLOT_BYTES = 2 * CHUNK_BYTES;
constexpr uint32_t BATCH_PIECES = 64;

struct Fetched {
    uint16_t scratch_offset, count;
};

__attribute__((noinline)) inline uint32_t read_chunk(uint64_t source, uint32_t slot) {
    const uint32_t l1 = slot + (static_cast<uint32_t>(source) - slot) % CHUNK_BYTES;
    noc_async_read<CHUNK_BYTES>(source, l1, CHUNK_BYTES);
    return l1;
}

template <typename Bits>
__attribute__((noinline)) void place_batch(
    const Fetched* batch, uint32_t scratch, uint32_t tile, uint32_t position, int32_t run) {
    noc_async_read_barrier();  // It also drops what Blackhole has cached of scratch.
    for (uint32_t n = 0; n < BATCH_PIECES; ++n, position += run) {
        const uint32_t from = scratch + batch[n].scratch_offset, count = batch[n].count;
        const uint32_t to = tile + place_in_tile(position / TILE_SIDE, position) * sizeof(Bits);
        if (run == 1) {
            *elements_at<Bits>(to) = count ? *elements_at<Bits>(from) : 0;
            continue;
        }
        const uint32_t bytes = count * sizeof(Bits);
        uint32_t done = 0;
        for (; done + 4 <= bytes; done += 4) *elements_at<uint32_t>(to + done) = *elements_at<uint32_t>(from + done);
        if (done < bytes) *elements_at<Bits>(to + done) = *elements_at<Bits>(from + done);
        zero_run<Bits>(to + bytes, run - count);
    }
}

// A lambda behind a pointer, so that all the gathers of a kernel share one loop.
using Locator = Piece (*)(const void* lambda, int32_t row, int32_t col);

template <typename Bits, typename Tensor>
__attribute__((noinline, noclone)) void gather_pieces(
    const Tensor& tensor, uint32_t tile, uint32_t scratch_cb, int32_t run, Locator locate, const void* lambda) {
    const uint32_t scratch = get_write_ptr(scratch_cb);
    invalidate_l1_cache();  // Another thread wrote the indices that `locate` reads.
    for (int32_t start = 0; start < TILE_ELEMENTS; start += BATCH_PIECES * run) {
        Fetched batch[BATCH_PIECES];
        int32_t last_page = -1;
        uint32_t last_chunk = 0, l1 = scratch;
        for (uint32_t n = 0, position = start; n < BATCH_PIECES; ++n, position += run) {
            const Piece piece = locate(lambda, position / TILE_SIDE, position % TILE_SIDE);
            const uint32_t offset = place_in_tile(piece.row, piece.col) * sizeof(Bits);
            const uint32_t chunk = offset - offset % CHUNK_BYTES;
            if (piece.available > 0 && (piece.page != last_page || chunk != last_chunk)) {
                l1 = read_chunk(tensor.get_noc_addr(piece.page, chunk), scratch + n * SLOT_BYTES);
                last_page = piece.page, last_chunk = chunk;
            }
            batch[n].scratch_offset = l1 - scratch + offset - chunk;
            batch[n].count = min(piece.available, run);
        }
        place_batch<Bits>(batch, scratch, tile, start, run);
    }
}

// Fills a tile with pieces of `run` elements, a power of two up to 16. `locate(row, col)` finds each in the tensor.
template <typename Bits, typename Tensor, typename Locate>
FORCE_INLINE void gather(const Tensor& tensor, uint32_t tile, uint32_t scratch_cb, int32_t run, const Locate& locate) {
    const Locator call = [](const void* lambda, int32_t row, int32_t col) {
        return (*static_cast<const Locate*>(lambda))(row, col);
    };
    gather_pieces<Bits>(tensor, tile, scratch_cb, run, call, &locate);
}

}  // namespace tk
