// Sine and cosine. dialects/functions.py has their errors.

#pragma once

#include "tk_quotients.h"

namespace tk {

// Each reduction gives an angle within pi / 2 of 0, whose sine is the sine or cosine of x.

// The sign changes with each half turn, and their number is in the low bits of `rounded`.
sfpi_inline vFloat flipped(vFloat angle, vFloat rounded) { return as<vFloat>(bits(angle) ^ (bits(rounded) << 31)); }

// For |x| up to 2^16.
template <bool Cosine>
sfpi_inline vFloat reduced_near(vFloat x) {
    constexpr float INVERSE_PI = 0.318309886f;
    vFloat rounded = Cosine ? (x * INVERSE_PI + 0.5f) + ROUNDER : x * INVERSE_PI + ROUNDER;
    vFloat turns = Cosine ? (rounded + -ROUNDER) + -0.5f : rounded + -ROUNDER;
    vFloat angle = turns * -3.140625f + x;  // pi in three parts, the first two products being exact
    angle = turns * -9.675025939941406e-4f + angle;
    return flipped(turns * -1.50995799e-7f + angle, rounded);
}

// The bits of 2^-7 / (2 pi).
constexpr uint32_t TURNS_PER_RADIAN[] = {0x00517cc1, 0xb727220a, 0x94fe13ab, 0xe8fa9a6e, 0xe06db14a, 0xcc9e21c8};

// 32 bits of `first` and `second`, from bit `start % 32` of the first.
sfpi_inline vUInt window(vUInt first, vUInt second, vInt start) {
    return sfpi::shft(first, start) | sfpi::shft(second >> 1, (start & 31) - 31);
}

template <int Before, int Bits>
sfpi_inline vFloat digits(vUInt word) {
    constexpr float unit = 1.0f / (1ull << (Before + Bits));
    return mul(magnitude_to_float(as<vInt>((word << Before) >> (32 - Bits))), unit);
}

sfpi_inline vFloat without_whole_turns(vFloat turns) { return sub(turns, (turns + ROUNDER) + -ROUNDER); }

// Payne and Hanek's reduction, for |x| from 2^16. x is a whole number of 24 bits times a power of two, so all
// but 64 bits of 1 / (2 pi) add whole turns or nothing. The products that matter are exact.
template <bool Cosine>
sfpi_inline vFloat reduced_far(vFloat x) {
    vInt start = exexp(x) - 16;
    vUInt first = TURNS_PER_RADIAN[0], second = TURNS_PER_RADIAN[1], third = TURNS_PER_RADIAN[2];
#pragma GCC unroll 3
    for (int word = 1; word < 4; ++word) {
        v_if(nearby(start >= 32 * word)) { first = second, second = third, third = TURNS_PER_RADIAN[word + 2]; }
        v_endif;
    }
    first = window(first, second, start);
    vFloat rest = mul(digits<0, 31>(window(second, third, start)), 0x1p-32f);
    vFloat low = sfpi::setexp(x, 127 + 23);
    rest = mul(rest, low);
    vFloat high = leading<12>(low);
    low = sub(low, high);
    vFloat turns = without_whole_turns(mad(digits<0, 11>(first), low, Cosine ? 0.25f : 0.0f));
    vFloat digit = digits<22, 10>(first);
    rest = mad(digit, low, rest);
    vFloat fine = mul(digit, high);
    digit = digits<11, 11>(first);
    turns = without_whole_turns(mad(digit, high, turns));
    turns = mad(digit, low, without_whole_turns(turns + fine));
    vFloat rounded = mad(turns + rest, 2.0f, ROUNDER);
    turns = mad(rounded + -ROUNDER, -0.5f, turns) + rest;
    return flipped(mul(turns, 6.28318531f), rounded);
}

template <bool Cosine, bool Fine, bool Far>
sfpi_inline vFloat sinusoid(vFloat x) {
    vFloat angle;
    if constexpr (Far) {
        vFloat far = reduced_far<Cosine>(x);
        angle = reduced_near<Cosine>(x);
        vInt exponent = exexp(x);
        v_if(nearby(exponent >= 16) && nearby(exponent < 128)) { angle = far; }
        v_endif;
    } else {
        angle = reduced_near<Cosine>(x);
    }
    vFloat square = angle * angle;
    vFloat series = Fine ? horner(square, 2.598e-6f, -0.000198058697f, 0.00833301619f, -0.166666582f)
                         : horner(square, -0.000184808174f, 0.00831234455f, -0.166657224f);
    return mul(series, square) * angle + angle;
}

}  // namespace tk
