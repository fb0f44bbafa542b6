// tkc's vector maths for the SFPU of Wormhole and Blackhole. A compute kernel includes this file only.
//
//   #include "tk_sfpu.h"
//
//   void kernel_main() {
//       compute_kernel_hw_startup(cb_in, cb_out);
//       tk::sfpu_init();  // once: copy and matmul inits leave it intact
//       ...
//       tile_regs_acquire();
//       ...               // copies or matmuls fill DST slots `first` and `first + 1`
//       MATH(tk::mask<0, 1>(first, columns_left, 0xff800000));
//       MATH(tk::fold_cols<tk::op::maximum>(first));
//       MATH((tk::for_each_vector(first, [&](uint32_t vector) {
//           vFloat gate = tk::load(0);  // slot `first + 0`
//           vFloat active = tk::silu_coarse(gate);
//           vFloat up = tk::load(1);
//           vFloat scale = tk::scalar(scale_bits);
//           vFloat result = tk::mad(active, up, scale);
//           tk::store(0, result);
//       })));
//       tile_regs_commit();
//
// The same work may go in PACK() instead, between tile_regs_wait() and tk::finish_sfpu(). It then runs beside the
// FPU's work on the next subblock. There is only one SFPU, so tk::reclaim_sfpu() must come before its next MATH().
// The SFPU does not heed tile_regs_wait(), but each routine starts with a STALLWAIT, which queues behind that.
//
// In the body of for_each_vector, which runs once for each of a tile's 32 vectors:
//   load(offset), load_int(offset), store(offset, v), store_int(offset, v)
//       The offset counts slots from the first and is not negative. It may be a runtime value, but
//       a loop's counter must be captured through opaque().
//       To 16-bit DST, store rounds to nearest, in a spare register if the value is used again.
//   constant(0.5f), scalar(float_bits), integer(n), lane_row(vector), lane_col(vector)
//       Each needs one register (lane_row and lane_col two) from where it is written: write it just
//       before its use. Nothing is hoisted or reordered.
//   the spellings in dialects/functions.py, from tk_exact.h and tk_math.h
//       and mad(a, b, c), which is a * b + c in 2 cycles and 4 registers. Use no other float operator than +.
// for_each_pair and for_each_strip run their body once for two or four vectors of the same rows, which
// load(offset, place) and store(offset, place, v) tell apart. for_each_vector<8>(...) unrolls eightfold.
// for_lanes<Rows, Cols, Width> is any of the three on the first rows and columns alone.
//
// On whole tiles, in place, from tk_tile.h (Op is tk::op::add, maximum, minimum, iadd, imaximum or iminimum):
//   fold_cols<Op>(slot), fold_rows<Op>(slot), spread_rows(slot), spread_cols(slot),
//   mask<RowStep, ColStep>(slot, limit, fill_bits), combine<Op, Offsets...>(slot)
//
// Integers need 32-bit DST. The compiler may keep any of this code in the replay buffer, where a matmul
// keeps its own, so repeat the matmul's init before the next matmul.

#pragma once

#include <cstdint>

#include "api/compute/common.h"

#ifndef TRISC_UNPACK
#include "tk_math.h"
#include "tk_tile.h"

using sfpi::vFloat;
using sfpi::vInt;
#endif

namespace tk {

inline void sfpu_init() {
    MATH(_llk_math_eltwise_unary_sfpu_init_<SfpuType::unused>());
    MATH(set_shared_constants());
    // Each thread has its own address modes and counters.
    PACK(eltwise_unary_sfpu_configure_addrmod<SfpuType::unused>());
    PACK(math::reset_counters(p_setrwc::SET_ABD_F));
}

// Between the pack thread's last SFPU work and its first pack.
ALWI void finish_sfpu() { PACK(TTI_STALLWAIT(p_stall::STALL_PACK, p_stall::WAIT_SFPU)); }

// Between a pack and SFPU work that overwrites what it reads.
ALWI void finish_packs() { PACK(TTI_STALLWAIT(p_stall::STALL_SFPU, p_stall::PACK)); }

// The math thread waits until the pack thread holds neither half of DST, and so has done with the SFPU.
inline void reclaim_sfpu() {
#ifdef TRISC_MATH
    tensix_sync();
    while (semaphore_read(semaphore::MATH_PACK) > 0) {}
#endif
}

}  // namespace tk
