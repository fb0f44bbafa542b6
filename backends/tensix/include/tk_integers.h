// A core's copy of an i32 tensor, in which any of its five RISC-V cores looks up positions and trip counts.

#pragma once

#include <cstdint>

namespace tk {

// Count elements in tiles, as matrices of Rows x Cols.
template <uint32_t Count, uint32_t Rows, uint32_t Cols>
class Integers {
public:
    // Blocks until the reader has filled the buffer, which is never popped.
    Integers(uint32_t cb, uint32_t tiles) {
        cb_wait_front(cb, tiles);
#ifdef COMPILE_FOR_TRISC
        // Only the unpack thread waits. The other two block until it sends them the address.
        words = reinterpret_cast<const int32_t*>(get_tile_address(cb, 0));
#else
        words = reinterpret_cast<const int32_t*>(get_read_ptr(cb));
#endif
#ifdef ARCH_BLACKHOLE
        asm volatile("fence" ::: "memory");  // Its data cache may hold an earlier launch's words.
#endif
        asm volatile("" : "+r"(words) : : "memory");  // The compiler may not load any sooner.
    }

    // By row-major position. Outside the tensor it is the least i32.
    int32_t operator[](uint32_t position) const {
        if (position >= Count) return INT32_MIN;
        const uint32_t col = position % Cols, row = position / Cols % Rows, matrix = position / (Cols * Rows);
        const uint32_t tile = (matrix * ((Rows + 31) / 32) + row / 32) * ((Cols + 31) / 32) + col / 32;
        return words[tile * 1024 + (row & 16) * 32 + (col & 16) * 16 + row % 16 * 16 + col % 16];
    }

private:
    const int32_t* words;
};

}  // namespace tk
