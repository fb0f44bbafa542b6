// Reads a tensor that the host has packed: each block is whole, in a bank near the core that wants it.

#pragma once

#include <numeric>

#include "tk_dataflow.h"

namespace tk {

// The readers sit in a line, which is cut into an equal share for each bank. A seat that lies across a cut takes its
// blocks from both sides in turn. Interleaved pages that are `Banks` apart are neighbours in one bank.
template <uint32_t Banks, uint32_t Readers, uint32_t Tiles, typename Tensor>
FORCE_INLINE void read_packed(const Tensor& tensor, uint32_t seat, uint32_t turn, uint32_t l1) {
    static_assert(NUM_DRAM_BANKS == Banks, "this kernel was compiled for a card with another number of DRAM banks");
    constexpr uint32_t LAP = Banks / std::gcd(Banks, Readers), SHARE = Readers * LAP / Banks;
    const uint32_t place = seat * LAP + turn % LAP, block = turn / LAP * SHARE + place % SHARE;
    noc_async_read(tensor.get_noc_addr(block * Tiles * Banks + place / SHARE), l1, Tiles * tensor.get_aligned_page_size());
}

}  // namespace tk
