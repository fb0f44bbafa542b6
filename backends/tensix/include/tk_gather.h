// Fills a tile with runs of elements from anywhere in a tensor.
//
// `locate(position)` finds the run that starts at a position in the tile, in the order in which it is stored.
// A run that is outside the tensor is padding, and is left holding anything. One whose index is out of range
// reads nothing, and gets NaN or the least i32.

#pragma once

#include <cstdint>
#include <type_traits>

#include "tk_elements.h"

namespace tk {

constexpr int32_t row_at(uint32_t position) { return position / 512 * 16 + position / 16 % 16; }

constexpr int32_t col_at(uint32_t position) { return position / 256 % 2 * 16 + position % 16; }

// An element of a tile of indices.
FORCE_INLINE int32_t lookup(uint32_t tile, uint32_t position) { return elements_at<int32_t>(tile)[position]; }

// Makes a negative index count from the end. False if it is out of range.
template <uint32_t Size>
FORCE_INLINE bool wrap(int32_t& index) {
    if (__builtin_expect(static_cast<uint32_t>(index) < Size, true)) return true;
    const uint32_t from_end = static_cast<uint32_t>(index) + Size;
    index = from_end;
    return from_end < Size;
}

// Where a run starts in a tensor.
struct Found {
    uint32_t page, position;
    bool is_inside = true;
    uint32_t fill = 0;  // For a run that is not inside: each of its words, unless it is padding.
};

constexpr Found OUTSIDE{0, 0, false};
constexpr Found MISSING_BF16{0, 0, false, 0x7FC07FC0}, MISSING_F32{0, 0, false, 0x7FC00000};
constexpr Found MISSING_I32{0, 0, false, 0x80000000};

// The first `Rows` and `Cols` of a tile, in runs of `Height` by `Run`. A run of 32 is two pieces, one in each face.
// All four are powers of two, but for a shuffle's `Rows` and `Cols`. `Bits` is as in tk_elements.h.
template <typename Bits, uint32_t Height, uint32_t Run, uint32_t Rows = 32, uint32_t Cols = 32>
struct Runs {
    static constexpr int32_t HEIGHT = Height, RUN = Run, ROWS = Rows, COLS = Cols;
    static constexpr uint32_t COUNT = Rows / Height * Cols / Run, PIECES = Run > 16 ? 2 : 1;
    static constexpr uint32_t ELEMENT_BYTES = sizeof(Bits);
    static constexpr uint32_t PIECE_BYTES = Height * Run / PIECES * sizeof(Bits), FACE_BYTES = 256 * sizeof(Bits);

    static constexpr uint32_t position(uint32_t run) {
        constexpr uint32_t IN_ROW = Cols / Run;
        if constexpr (Height == 1 && Rows * Cols == TILE_ELEMENTS && IN_ROW > 1) return run * Run;
        return place_in_tile(run / IN_ROW * Height, run % IN_ROW * Run);
    }

    using Word = std::conditional_t<PIECE_BYTES == 2, uint16_t, uint32_t>;
    static constexpr uint32_t WORDS = PIECE_BYTES / sizeof(Word);

    // A run that is not inside the tensor, whose pieces are `apart` bytes apart.
    static FORCE_INLINE void fill(uint32_t word, uint32_t to, uint32_t apart) {
        if (word == 0) return;
#pragma GCC unroll 1
        for (uint32_t n = 0; n < PIECES * WORDS; ++n) elements_at<Word>(to + n / WORDS * apart)[n % WORDS] = word;
    }

    // All the loads come first, so that their latencies overlap.
    static FORCE_INLINE void copy_piece(uint32_t from, uint32_t to) {
        Word words[WORDS];
#pragma GCC unroll 16
        for (uint32_t n = 0; n < WORDS; ++n) words[n] = elements_at<Word>(from)[n];
#pragma GCC unroll 16
        for (uint32_t n = 0; n < WORDS; ++n) elements_at<Word>(to)[n] = words[n];
    }
};

// From a copy of all the tensor's pages, which starts at `table` in this core's L1.
template <typename R, typename Locate>
__attribute__((noinline)) void gather_from_l1(uint32_t table, uint32_t tile, Locate locate) {
    invalidate_l1_cache();  // Other threads wrote the table and the indices.
    for (uint32_t run = 0; run < R::COUNT; ++run) {
        const Found found = locate(R::position(run));
        const uint32_t to = tile + R::position(run) * R::ELEMENT_BYTES;
        if (!found.is_inside) {
            R::fill(found.fill, to, R::FACE_BYTES);
            continue;
        }
        const uint32_t from = table + (found.page * TILE_ELEMENTS + found.position) * R::ELEMENT_BYTES;
        R::copy_piece(from, to);
        if constexpr (R::PIECES == 2) R::copy_piece(from + R::FACE_BYTES, to + R::FACE_BYTES);
    }
}

// Single elements of such a copy, for a whole tile. `locate(position, indices)` gets each of the `Count` tiles'
// index there. Four go at a time, so that the waits for L1 overlap, and stores are of whole words.
template <typename Bits, uint32_t Count, typename Locate>
__attribute__((noinline)) void gather_elements(
    uint32_t table, uint32_t tile, const uint32_t (&index_tiles)[Count], Locate locate) {
    invalidate_l1_cache();
    asm volatile("" ::: "memory");
#pragma GCC unroll 1
    for (uint32_t first = 0; first < TILE_ELEMENTS; first += 4) {
        int32_t indices[4][Count];
        uint32_t values[4];
#pragma GCC unroll 16
        for (uint32_t n = 0; n < 4 * Count; ++n) {
            indices[n / Count][n % Count] = lookup(index_tiles[n % Count], first + n / Count);
        }
#pragma GCC unroll 4
        for (uint32_t n = 0; n < 4; ++n) {
            const Found found = locate(first + n, indices[n]);
            // Not a volatile load, which the compiler would follow at once with a use.
            const Bits* from = reinterpret_cast<const Bits*>(table) + found.page * TILE_ELEMENTS + found.position;
            values[n] = __builtin_expect(found.is_inside, true) ? *from : static_cast<Bits>(found.fill);
        }
        const auto to = elements_at<uint32_t>(tile + first * sizeof(Bits));
#pragma GCC unroll 4
        for (uint32_t n = 0; n < sizeof(Bits); ++n) {
            to[n] = sizeof(Bits) == 4 ? values[n] : values[2 * n] | values[2 * n + 1] << 16;
        }
    }
}

// For pieces that are a multiple of the memory's alignment, which the NoC can put straight in their places.
// A read barrier must follow.
template <typename R, typename Tensor, typename Locate>
__attribute__((noinline)) void gather_aligned(const Tensor& tensor, uint32_t tile, Locate locate) {
    static_assert(R::PIECE_BYTES % NOC_L1_READ_ALIGNMENT_BYTES == 0);
    invalidate_l1_cache();
    for (uint32_t run = 0; run < R::COUNT; ++run) {
        const Found found = locate(R::position(run));
        const uint32_t to = tile + R::position(run) * R::ELEMENT_BYTES;
        if (!found.is_inside) {
            R::fill(found.fill, to, R::FACE_BYTES);
            continue;
        }
        const uint64_t from = tensor.get_noc_addr(found.page, found.position * R::ELEMENT_BYTES);
        noc_async_read_one_packet(from, to, R::PIECE_BYTES);
        if constexpr (R::PIECES == 2) {
            noc_async_read_one_packet(from + R::FACE_BYTES, to + R::FACE_BYTES, R::PIECE_BYTES);
        }
    }
}

// For shorter pieces: reads the aligned chunk that holds each into scratch, a batch at a time, and copies it out.
template <typename R, typename Tensor, typename Locate>
__attribute__((noinline)) void gather_through(uint32_t scratch_cb, const Tensor& tensor, uint32_t tile, Locate locate) {
    // A row is padded only to its own memory's alignment, so a longer chunk could reach past the end of L1.
    constexpr uint32_t CHUNK = Tensor::is_dram ? NOC_DRAM_READ_ALIGNMENT_BYTES : NOC_L1_READ_ALIGNMENT_BYTES;
    constexpr uint32_t BATCH = min(R::COUNT, 64 / R::PIECES);
    static_assert(R::PIECE_BYTES <= CHUNK);
    const uint32_t scratch = (get_write_ptr(scratch_cb) + CHUNK - 1) / CHUNK * CHUNK;
    invalidate_l1_cache();
    for (uint32_t first = 0; first < R::COUNT; first += BATCH) {
        uint8_t within_chunk[BATCH];
        for (uint32_t n = 0; n < BATCH; ++n) {
            const Found found = locate(R::position(first + n));
            const uint32_t offset = found.position * R::ELEMENT_BYTES, slot = scratch + n * R::PIECES * CHUNK;
            within_chunk[n] = offset % CHUNK;
            if (!found.is_inside) {
                R::fill(found.fill, slot, CHUNK);
                continue;
            }
            const uint64_t from = tensor.get_noc_addr(found.page, offset - offset % CHUNK);
            noc_async_read_one_packet(from, slot, CHUNK);
            if constexpr (R::PIECES == 2) noc_async_read_one_packet(from + R::FACE_BYTES, slot + CHUNK, CHUNK);
        }
        noc_async_read_barrier();  // It also drops what Blackhole has cached of scratch.
        for (uint32_t n = 0; n < BATCH; ++n) {
            const uint32_t from = scratch + n * R::PIECES * CHUNK + within_chunk[n];
            const uint32_t to = tile + R::position(first + n) * R::ELEMENT_BYTES;
            R::copy_piece(from, to);
            if constexpr (R::PIECES == 2) R::copy_piece(from + CHUNK, to + R::FACE_BYTES);
        }
    }
}

}  // namespace tk
