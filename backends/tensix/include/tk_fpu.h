// The FPU's work other than matrix products. tt-metal's own calls tie a product's phases to the kernel's
// fidelity, and a reduction to a mask on the packer, so these go one level down.

#pragma once

#include <cstdint>

#include "api/compute/eltwise_binary.h"
#include "api/compute/reduce.h"
#include "tk_dst.h"

namespace tk {

// `Spread` says which part of the right operand stands for the whole tile.
template <EltwiseBinaryType Op, BroadcastType Spread = BroadcastType::NONE, MathFidelity Phases = MathFidelity::LoFi>
struct Pairwise {
    static ALWI void init(uint32_t lhs, uint32_t rhs) {
        MATH(set_widening(false));
        MATH((llk_math_eltwise_binary_init<Op, Spread, Phases>(lhs, rhs)));
        UNPACK((llk_unpack_AB_init<Spread>(lhs, rhs)));
    }

    // A product is added to what is in the slot.
    static ALWI void tile(uint32_t lhs, uint32_t rhs, uint32_t lhs_tile, uint32_t rhs_tile, uint32_t slot) {
        UNPACK((llk_unpack_AB<Spread>(lhs, rhs, lhs_tile, rhs_tile)));
        MATH((llk_math_eltwise_binary<Op, Spread, DST_ACCUM_MODE, Phases>(lhs, rhs, slot, true)));
    }
};

template <BroadcastType Spread = BroadcastType::NONE>
using Add = Pairwise<EltwiseBinaryType::ELWADD, Spread>;

template <BroadcastType Spread = BroadcastType::NONE>
using Sub = Pairwise<EltwiseBinaryType::ELWSUB, Spread>;

template <MathFidelity Phases, BroadcastType Spread = BroadcastType::NONE>
using Mul = Pairwise<EltwiseBinaryType::ELWMUL, Spread, Phases>;

// The largest of several tiles along an axis, in the first row or column of a slot that nothing has written.
template <ReduceDim Along>
struct Pool {
    static ALWI void init(uint32_t cb, uint32_t ones) {
        MATH(set_widening(false));
        UNPACK((llk_unpack_AB_reduce_init<PoolType::MAX, Along>(cb, ones)));
        MATH((llk_math_reduce_init<PoolType::MAX, Along, DST_ACCUM_MODE, MathFidelity::LoFi>(cb, ones)));
    }

    static ALWI void last_tile(uint32_t cb, uint32_t ones, uint32_t tile, uint32_t ones_tile, uint32_t slot) {
        UNPACK((llk_unpack_AB_reduce<PoolType::MAX, Along>(cb, ones, tile, ones_tile)));
        MATH((llk_math_reduce<PoolType::MAX, Along, DST_ACCUM_MODE, MathFidelity::LoFi>(cb, ones, slot)));
    }

    // The FPU pools only down columns, so the unpacker transposes each face to pool along rows. The maxima then
    // lie in the first rows of the two left-hand faces, and only the last tile need turn them back.
    static ALWI void tile(uint32_t cb, uint32_t ones, uint32_t tile, uint32_t ones_tile, uint32_t slot) {
        if constexpr (Along == ReduceDim::REDUCE_COL) return last_tile(cb, ones, tile, ones_tile, slot);
        UNPACK((llk_unpack_AB_reduce<PoolType::MAX, Along>(cb, ones, tile, ones_tile)));
#ifdef TRISC_MATH
        math::set_dst_write_addr<DstTileShape::Tile32x32, UnpackDestination::SrcRegs>(slot);
        pool_two_faces</*Row=*/0>();
        pool_two_faces</*Row=*/32>();
#endif
    }

#ifdef TRISC_MATH
    template <uint32_t Row>
    static ALWI void pool_two_faces() {
        TTI_GMPOOL(p_setrwc::CLR_AB, p_gpool::DIM_16X16, ADDR_MOD_0, p_gpool::INDEX_DIS, Row);
        TTI_GMPOOL(p_setrwc::CLR_AB, p_gpool::DIM_16X16, ADDR_MOD_0, p_gpool::INDEX_DIS, Row);
    }
#endif
};

using PoolRows = Pool<ReduceDim::REDUCE_COL>;
using PoolCols = Pool<ReduceDim::REDUCE_ROW>;

}  // namespace tk
