// The ways between a buffer and DST.
//
// tt-metal's own pass bf16 through an adder on the way in and a rounder on the way out. Each turns NaN into
// infinity, and subnormals and -0 into 0. These keep every bit.

#pragma once

#include <cstdint>

#include "api/compute/common.h"
#include "api/compute/matmul.h"
#include "api/compute/tile_move_copy.h"
#include "api/compute/transpose.h"

namespace tk {

#ifdef TRISC_MATH

// Whether the FPU takes SrcA as tf32, in which a plain move widens it. `compute_kernel_hw_startup` ends that.
inline bool is_widening = false;

inline void set_widening(bool widens) {
    if (!DST_ACCUM_MODE || widens == is_widening) return;
    is_widening = widens;
    TTI_STALLWAIT(p_stall::STALL_CFG, p_stall::MATH);
    cfg_reg_rmw_tensix<ALU_FORMAT_SPEC_REG_SrcA_val_RMW>(uint32_t(DataFormat::Tf32));
    cfg_reg_rmw_tensix<ALU_FORMAT_SPEC_REG_SrcA_override_RMW>(widens);
}

inline bool widens(uint32_t cb) {
    return DST_ACCUM_MODE && get_operand_dst_format(cb) == uint32_t(DataFormat::Float16_b);
}

inline void move_without_adding(uint32_t cb) {
    set_widening(widens(cb));
    if (!widens(cb)) return;
    llk_math_eltwise_unary_datacopy_init<DataCopyType::A2D, /*is_fp32_dest_acc_en=*/false>(cb);
    math::_configure_preserve_zero_flag_state_();
}

// Blackhole takes SrcA's format from the unpacker unless it is told not to, and no later kernel would undo that.
ALWI void overrule_unpacker([[maybe_unused]] uint32_t cb, [[maybe_unused]] bool overrules) {
#ifdef ARCH_BLACKHOLE
    if (widens(cb)) TT_SETC16(DISABLE_IMPLIED_SRCA_FMT_Base_ADDR32, overrules);
#endif
}

#endif

ALWI void copy_init(uint32_t cb) {
    ckernel::copy_init(cb);
    MATH(move_without_adding(cb));
}

ALWI void transpose_init(uint32_t cb) {
    ckernel::transpose_init(cb);
    MATH(move_without_adding(cb));
}

ALWI void matmul_init(uint32_t lhs, uint32_t rhs, bool transpose, uint32_t cols, uint32_t rows, uint32_t stride) {
    MATH(set_widening(false));
    matmul_block_init(lhs, rhs, transpose, cols, rows, stride);
}

ALWI void copy_tile(uint32_t cb, uint32_t tile, uint32_t slot) {
    MATH(overrule_unpacker(cb, true));
    ckernel::copy_tile(cb, tile, slot);
    MATH(overrule_unpacker(cb, false));
}

ALWI void transpose_tile(uint32_t cb, uint32_t tile, uint32_t slot) {
    MATH(overrule_unpacker(cb, true));
    ckernel::transpose_tile(cb, tile, slot);
    MATH(overrule_unpacker(cb, false));
}

// In place of `pack_reconfig_data_format`, for a bf16 buffer. The packer then takes what `store_verbatim` left as
// 16-bit integers, which it does not round.
ALWI void pack_verbatim([[maybe_unused]] uint32_t cb) {
    [[maybe_unused]] constexpr uint32_t format = uint32_t(DataFormat::UInt16);
    PACK((_llk_pack_reconfig_data_format_<DST_ACCUM_MODE>(format, format, get_local_cb_interface(cb).fifo_page_size)));
}

// In place of `tile_regs_release`. Unless it `clears`, this half of DST keeps its tiles for the next visit.
ALWI void release(bool clears) {
    if (clears) return tile_regs_release();
    PACK(_llk_packer_set_math_semaphore_<p_stall::PACK>());
    PACK(flip_packer_dest_offset_id());
    PACK(select_packer_dest_registers<DST_SYNC_MODE>());
}

// These move a subblock between consecutive slots and a buffer, in which its rows are `row_stride` tiles apart.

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
