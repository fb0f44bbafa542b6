// What tkc's data movers share: windows of circular buffers, multicast groups and semaphores.

#pragma once

#include <cstdint>

#include "api/dataflow/dataflow_api.h"

namespace tk {

// The address of a tile in the window that this thread has reserved.
FORCE_INLINE uint32_t reserved(uint32_t cb, uint32_t tile) { return get_write_ptr(cb) + tile * get_tile_size(cb); }

// The address of a tile in the window that this thread has waited for.
FORCE_INLINE uint32_t awaited(uint32_t cb, uint32_t tile) { return get_read_ptr(cb) + tile * get_tile_size(cb); }

// Returns once this thread's stores are in L1. Until then a NoC command or a push, which go by other ways, may overtake
// them (tt-isa-documentation, BabyRISCV/MemoryOrdering.md). `l1` is any word there.
FORCE_INLINE void await_stores(uint32_t l1) {
    // Empty the store queue, so that the load follows them through L1's port.
#ifdef ARCH_BLACKHOLE
    asm volatile("fence" ::: "memory");
#else
    [[maybe_unused]] volatile uint32_t local;  // Here a fence does nothing, and the queue has four places.
#pragma GCC unroll 4
    for (int32_t n = 0; n < 4; ++n) local = 0;
#endif
    uint32_t word;
    asm volatile("lw %0, (%1)\n\tand %0, %0, %0" : "=r"(word) : "r"(l1) : "memory");
}

// Starts reading `Bytes` from each of some places in a page, to the same places in a tile.
template <uint32_t Bytes, uint32_t... Starts, typename Tensor>
__attribute__((noinline)) void read_pieces(uint32_t page, const Tensor& tensor, uint32_t tile) {
    const uint64_t source = tensor.get_noc_addr(page);
    (noc_async_read<Bytes>(source + Starts, tile + Starts, Bytes), ...);
}

// Starts reading Rows x Cols pages of a tensor, from `page` on, into the reserved window from `tile` on.
// It leaves out those past the rows and columns that are left of the tensor.
template <int32_t Rows, int32_t Cols, typename Tensor>
FORCE_INLINE void read_block(
    const Tensor& tensor, int32_t page, int32_t row_stride, uint32_t cb, int32_t tile,
    int32_t rows_left = Rows, int32_t cols_left = Cols) {
    for (int32_t row = 0; row < Rows && row < rows_left; ++row) {
        for (int32_t col = 0; col < Cols && col < cols_left; ++col) {
            noc_async_read_page(page + row * row_stride + col, tensor, reserved(cb, tile + row * Cols + col));
        }
    }
}

// Starts writing such a block from the awaited window.
template <int32_t Rows, int32_t Cols, typename Tensor>
FORCE_INLINE void write_block(
    const Tensor& tensor, int32_t page, int32_t row_stride, uint32_t cb, int32_t tile,
    int32_t rows_left = Rows, int32_t cols_left = Cols) {
    for (int32_t row = 0; row < Rows && row < rows_left; ++row) {
        for (int32_t col = 0; col < Cols && col < cols_left; ++col) {
            noc_async_write_page(page + row * row_stride + col, tensor, awaited(cb, tile + row * Cols + col));
        }
    }
}

// The same for one row, of which `left` pages are inside the tensor.
template <int32_t Cols, typename Tensor>
FORCE_INLINE void read_row(const Tensor& tensor, int32_t page, uint32_t cb, int32_t tile, int32_t left) {
    read_block<1, Cols>(tensor, page, 0, cb, tile, 1, left);
}

template <int32_t Cols, typename Tensor>
FORCE_INLINE void write_row(const Tensor& tensor, int32_t page, uint32_t cb, int32_t tile, int32_t left) {
    write_block<1, Cols>(tensor, page, 0, cb, tile, 1, left);
}

// A core, in NoC coordinates.
struct Core {
    uint32_t x, y;
};

// The receivers of a multicast. `count` includes the sender only with `loopback`.
struct Group {
    Core start, end;
    uint32_t count;
    bool loopback;

    uint64_t noc_address(uint32_t l1) const { return get_noc_multicast_addr(start.x, start.y, end.x, end.y, l1); }
};

// Turns logical coordinates into the NoC's, by two tables that the host puts in the common runtime arguments.
struct Grid {
    int32_t x_table, y_table;

    Core core(int32_t x, int32_t y) const {
        return {get_common_arg_val<uint32_t>(x_table + x), get_common_arg_val<uint32_t>(y_table + y)};
    }

    // NoC 1 runs the other way, so its multicasts start from the high corner.
    Group group(int32_t x0, int32_t y0, int32_t x1, int32_t y1, uint32_t count, bool loopback = false) const {
        const Core low = core(x0, y0), high = core(x1, y1);
        return noc_index == 0 ? Group{low, high, count, loopback} : Group{high, low, count, loopback};
    }
};

// Starts copying reserved tiles to the same addresses on every core of a group.
FORCE_INLINE void multicast(uint32_t cb, uint32_t first, uint32_t tiles, const Group& to, bool linked = false) {
    const uint32_t l1 = reserved(cb, first), bytes = tiles * get_tile_size(cb);
    if (to.loopback) {
        noc_async_write_multicast_loopback_src(l1, to.noc_address(l1), bytes, to.count, linked);
    } else {
        noc_async_write_multicast(l1, to.noc_address(l1), bytes, to.count, linked);
    }
}

// A counter that only rises, with the total that this thread has waited for or broadcast so far.
class Semaphore {
public:
    explicit Semaphore(uint32_t id) : address(get_semaphore(id)) {}

    void increment(Core at) const { noc_semaphore_inc(get_noc_addr(at.x, at.y, address), 1); }

    void wait(uint32_t more) { noc_semaphore_wait_min(word(), total += more); }

    FORCE_INLINE void broadcast(const Group& to) {
        noc_semaphore_set(word(), ++total);
        await_stores(address);
        if (to.loopback) {
            noc_semaphore_set_multicast_loopback_src(address, to.noc_address(address), to.count);
        } else {
            noc_semaphore_set_multicast(address, to.noc_address(address), to.count);
        }
    }

private:
    volatile tt_l1_ptr uint32_t* word() const { return reinterpret_cast<volatile tt_l1_ptr uint32_t*>(address); }

    const uint32_t address;
    uint32_t total = 0;
};

}  // namespace tk
