// Vector functions that need no approximation: selections, comparisons, roundings and integers.
//
// SFPI's own comparisons look at a difference or at bit patterns, so they go wrong on infinities, signed
// zeros and distant integers. They are used here only where none of those can arise.

#pragma once

#include "tk_vector.h"

namespace tk {

using sfpi::copysgn;
using sfpi::exexp;
using sfpi::nearby;

constexpr float INFINITE = __builtin_inff();
constexpr float NOT_A_NUMBER = __builtin_nanf("");
constexpr float TWO_TO_23 = 8388608.0f;

// Every routine agrees on the programmable constants, so they are set once and routines chain freely.
sfpi_inline void set_shared_constants() {
    sfpi::vConstFloatPrgm0 = 1.44269504f / 256;
    sfpi::vConstIntPrgm1 = 0x7f800000;
    sfpi::vConstFloatPrgm2 = -0.076171875f;
}

sfpi_inline vFloat scaled_log2_e() { return sfpi::vConstFloatPrgm0; }

sfpi_inline vInt infinity_bits() { return sfpi::vConstIntPrgm1; }

sfpi_inline vFloat exp2_cubic() { return sfpi::vConstFloatPrgm2; }

sfpi_inline vInt bits(vFloat x) { return as<vInt>(x); }

sfpi_inline vInt biased_exponent(vFloat x) { return exexp(x, sfpi::ExponentMode::Biased); }

sfpi_inline vUInt significand(vFloat x) { return sfpi::exman(x, sfpi::MantissaMode::WithUnitBit); }

sfpi_inline vInt sign_bit(vInt n) { return as<vInt>(as<vUInt>(n) >> 31); }

// For an integer that is not negative.
sfpi_inline vFloat magnitude_to_float(vInt n) {
    return sfpi::convert<vFloat>(as<sfpi::vSMag>(n), sfpi::RoundMode::Nearest);
}

// The compiler merges the operators * and - into later arithmetic, however distant, and holds their operands
// in registers until then. These four stay where they are written, so that registers can be counted.

sfpi_inline vFloat mad(vFloat a, vFloat b, vFloat c) {
    return __builtin_rvtt_sfpmad(a.get(), b.get(), c.get(), sfpi::SFPMAD_MOD1_OFFSET_NONE);
}

sfpi_inline vFloat mul(vFloat a, vFloat b) { return mad(a, b, 0.0f); }

sfpi_inline vFloat sub(vFloat a, vFloat b) { return mad(b, -1.0f, a); }

sfpi_inline vFloat negate(vFloat x) { return as<vFloat>(bits(-0.0f) ^ bits(x)); }

sfpi_inline vFloat absolute(vFloat x) { return sfpi::setsgn(x, 0); }

sfpi_inline vInt absolute(vInt n) { return sfpi::abs(n); }

// The first bits of the significand. Two numbers of 12 bits have an exact product.
template <int Bits>
sfpi_inline vFloat leading(vFloat x) {
    return as<vFloat>(bits(x) & int32_t(~0u << (24 - Bits)));
}

// `result`, or NaN where x is one. Wormhole's own NaNs have either sign, and may differ from infinity in
// only the last bit.
sfpi_inline vFloat or_nan(vFloat x, vFloat result) {
    v_if(nearby(infinity_bits() < bits(absolute(x)))) { result = NOT_A_NUMBER; }
    v_endif;
    return result;
}

// The hardware sorts a NaN beyond the infinity of its sign, so these keep some NaNs and lose others.
sfpi_inline vFloat larger(vFloat a, vFloat b) { return sfpi::max(a, b); }

sfpi_inline vFloat smaller(vFloat a, vFloat b) { return sfpi::min(a, b); }

sfpi_inline vFloat maximum(vFloat a, vFloat b) {
    auto [least, most] = sfpi::min_max(a, b);
    return or_nan(least, most);
}

sfpi_inline vFloat minimum(vFloat a, vFloat b) {
    auto [least, most] = sfpi::min_max(a, b);
    return or_nan(most, least);
}

// For integers of which one at most is negative.
sfpi_inline vInt larger(vInt a, vInt b) { return bits(larger(as<vFloat>(a), as<vFloat>(b))); }

// The hardware sorts by sign and magnitude, which puts two negative integers the wrong way round.
sfpi_inline vInt maximum(vInt a, vInt b) {
    auto sorted = sfpi::min_max(as<vFloat>(a), as<vFloat>(b));
    vInt result = bits(sorted.second);
    v_if(result < 0) { result = bits(sorted.first); }
    v_endif;
    return result;
}

sfpi_inline vInt minimum(vInt a, vInt b) {
    auto sorted = sfpi::min_max(as<vFloat>(a), as<vFloat>(b));
    vInt result = bits(sorted.first);
    v_if(bits(sorted.second) < 0) { result = bits(sorted.second); }
    v_endif;
    return result;
}

template <typename Vector>
sfpi_inline Vector where(vFloat condition, Vector a, Vector b) {
    v_if(bits(absolute(condition)) == 0) { a = b; }
    v_endif;
    return a;
}

sfpi_inline vFloat both(vFloat a, vFloat b) { return as<vFloat>(bits(a) & bits(b)); }

sfpi_inline vFloat either(vFloat a, vFloat b) { return as<vFloat>(bits(a) | bits(b)); }

sfpi_inline vFloat one_of(vFloat a, vFloat b) { return as<vFloat>(bits(a) ^ bits(b)); }

// The hardware takes only five bits of a count, and a negative one turns it round.
sfpi_inline vInt shift_left(vInt n, vInt count) {
    n = as<vInt>(sfpi::shft(as<vUInt>(n), count));
    v_if(as<vInt>(as<vUInt>(count) >> 5) != 0) { n = 0; }
    v_endif;
    return n;
}

sfpi_inline vInt shift_right(vInt n, vInt count) {
    v_if(as<vInt>(as<vUInt>(count) >> 5) != 0) { count = 31; }
    v_endif;
    vInt sign = -sign_bit(n);
    return as<vInt>(sfpi::shft(as<vUInt>(n ^ sign), -count)) ^ sign;
}

// An integer that sorts as x does, over 2^Shift. Both zeros have the same, and every NaN has the last.
template <int Shift>
sfpi_inline vInt ordinal(vFloat x) {
    vInt size = bits(absolute(x)), n = size;
    if constexpr (Shift > 0) n = as<vInt>(as<vUInt>(size) >> Shift);
    v_if(bits(x) < 0) { n = -n; }
    v_endif;
    v_if(nearby(infinity_bits() < size)) { n = 0x7fc00000 >> Shift; }
    v_endif;
    return n;
}

sfpi_inline vFloat from_ordinal(vInt n) { return copysgn(as<vFloat>(absolute(n)), n); }

// Replaces `result` by 1 where 0 < x <= inf.
sfpi_inline vFloat one_if_positive(vFloat x, vFloat result) {
    vInt below = bits(x) - 1;
    v_if(below >= 0 && nearby(below < infinity_bits())) { result = 1.0f; }
    v_endif;
    return result;
}

// A number with the sign of b - a. If both may be `Tiny` they are scaled up, or it would be flushed to zero.
template <bool Tiny>
sfpi_inline vFloat excess(vFloat a, vFloat b) {
    vFloat difference = sub(b, a);
    if constexpr (Tiny) {
        v_if(exexp(a) < 0) { difference = mad(b, 2 * TWO_TO_23, mul(a, -2 * TWO_TO_23)); }
        v_endif;
    }
    return difference;
}

// The same, but equal infinities are 0 apart.
template <bool Tiny>
sfpi_inline vFloat gap(vFloat a, vFloat b) {
    vFloat difference = excess<Tiny>(a, b);
    v_if((bits(a) ^ bits(b)) == 0 && sfpi::exman(a) == 0) { difference = 0.0f; }
    v_endif;
    return difference;
}

template <bool Tiny = true>
sfpi_inline vFloat lt(vFloat a, vFloat b) {
    return one_if_positive(excess<Tiny>(a, b), 0.0f);
}

template <bool Tiny = true>
sfpi_inline vFloat eq(vFloat a, vFloat b) {
    return where<vFloat>(gap<Tiny>(a, b), 0.0f, 1.0f);
}

template <bool Tiny = true>
sfpi_inline vFloat ne(vFloat a, vFloat b) {
    return where<vFloat>(gap<Tiny>(a, b), 1.0f, 0.0f);
}

template <bool Tiny = true>
sfpi_inline vFloat le(vFloat a, vFloat b) {
    vFloat difference = gap<Tiny>(a, b);
    return one_if_positive(difference, where<vFloat>(difference, 0.0f, 1.0f));
}

// Negative where a < b. The difference can overflow only when the signs differ, and then a's decides.
sfpi_inline vInt order(vInt a, vInt b) {
    vInt difference = a - b;
    v_if((a ^ b) < 0) { difference = a; }
    v_endif;
    return difference;
}

sfpi_inline vFloat lt(vInt a, vInt b) { return magnitude_to_float(sign_bit(order(a, b))); }

sfpi_inline vFloat le(vInt a, vInt b) { return magnitude_to_float(sign_bit(~order(b, a))); }

sfpi_inline vFloat ne(vInt a, vInt b) {
    vFloat result = as<vFloat>(a ^ b);
    v_if(bits(result) != 0) { result = 1.0f; }
    v_endif;
    return result;
}

sfpi_inline vFloat eq(vInt a, vInt b) { return sub(1.0f, ne(a, b)); }

sfpi_inline vFloat floor(vFloat x) {
    vFloat result = x + 0.0f;  // -0 becomes 0
    v_if(nearby(exexp(x) < 23)) {
        vFloat shifter = copysgn(vFloat(TWO_TO_23), x);
        vFloat nearest = (result + shifter) - shifter;
        vFloat rest = result - nearest;
        result = nearest;
        v_if(bits(rest) < 0) { result -= 1.0f; }
        v_endif;
    }
    v_endif;
    return result;
}

// To nearest even; the hardware's own rounding takes ties away from zero.
sfpi_inline vFloat round_bf16(vFloat x) {
    vInt odd = sign_bit(bits(x) << 15);
    vInt carried = odd + bits(x);
    carried += 0x7fff;
    return as<vFloat>(carried & int32_t(0xffff0000));
}

// To bf16 as the packer rounds, but NaN stays NaN.
sfpi_inline vFloat round_away(vFloat x) {
    vInt size = bits(absolute(x));
    x = as<vFloat>(sfpi::convert<sfpi::vFloat16b>(x, sfpi::RoundMode::Nearest));
    v_if(nearby(infinity_bits() < size)) { x = NOT_A_NUMBER; }
    v_endif;
    return x;
}

// Given 0x8000, the top half of the result is x rounded to bf16. A NaN must be a quiet one with no payload.
sfpi_inline vFloat carry(vFloat x, vInt half) { return as<vFloat>(bits(x) + half); }

sfpi_inline vFloat to_float(vInt n) {
    vInt magnitude = absolute(n);
    vFloat result = magnitude_to_float(magnitude);
    v_if(magnitude < 0) { result = 2147483648.0f; }
    v_endif;
    return copysgn(result, n);
}

// Truncates, and saturates outside the range of int32. NaN gives 0.
sfpi_inline vInt to_int(vFloat x) {
    vInt shift = exexp(x) - 31;
    vInt result = as<vInt>(sfpi::shft(significand(x) << 8, shift));
    v_if(shift >= 0) { result = sign_bit(bits(x)) + 0x7fffffff; }
    v_endif;
    v_if(exexp(x) < 0) { result = 0; }
    v_endif;
    v_if(nearby(infinity_bits() < bits(absolute(x)))) { result = 0; }
    v_endif;
    v_if(bits(x) < 0) { result = -result; }
    v_endif;
    return result;
}

// Digit `Place` of n in base 2048.
template <int Place>
sfpi_inline vFloat digit(vInt n) {
    vUInt shifted = as<vUInt>(n);
    if constexpr (Place > 0) shifted >>= 11 * Place;
    if constexpr (Place < 2) shifted = (shifted << 21) >> 21;
    return magnitude_to_float(as<vInt>(shifted));
}

template <int PlaceA, int PlaceB>
sfpi_inline vFloat add_digit_product(vFloat sum, vInt a, vInt b) {
    vFloat left = digit<PlaceA>(a);
    return left * digit<PlaceB>(b) + sum;
}

// Long multiplication, as Wormhole multiplies only floats. Each column's sum is under 2^23, so adding it to
// 2^23 leaves it in the low bits; the exponent above it is shifted out.
sfpi_inline vInt imul(vInt a, vInt b) {
    vFloat high = add_digit_product<2, 0>(TWO_TO_23, a, b);
    high = add_digit_product<1, 1>(high, a, b);
    high = add_digit_product<0, 2>(high, a, b);
    vFloat middle = add_digit_product<1, 0>(TWO_TO_23, a, b);
    middle = add_digit_product<0, 1>(middle, a, b);
    vInt upper = ((bits(high) << 11) + bits(middle)) << 11;
    return upper + sfpi::exman(add_digit_product<0, 0>(TWO_TO_23, a, b));
}

}  // namespace tk
