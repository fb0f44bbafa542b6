// Reciprocals, quotients and roots. dialects/functions.py has their errors, and says which of them lose a NaN.
//
// The polynomials' coefficients are fp16 numbers, which load in one instruction, and add up to exactly 1.
// A multiply-add keeps 27 bits of its product, so an exact remainder takes factors that are cut in halves.

#pragma once

#include "tk_exact.h"

namespace tk {

// Adding this rounds a number under 2^22 to an integer, and leaves that in the low bits of the sum.
constexpr float ROUNDER = 1.5f * TWO_TO_23;

// Horner's rule, highest power first. Each coefficient is loaded while the last step's result is awaited.
template <typename... Floats>
sfpi_inline vFloat horner(vFloat x, vFloat sum, Floats... coefficients) {
    ((sum = sum * x + coefficients), ...);
    return sum;
}

// x * 2^(n - 254), for an n from 0 to 508 in the low ten bits. In two steps, to reach both ends of the range.
sfpi_inline vFloat scaled(vFloat x, vInt n) {
    vInt half = as<vInt>(as<vUInt>(n) >> 1);
    vInt rest = n - half;
    x = mul(x, as<vFloat>(half << 23));
    return mul(x, as<vFloat>(rest << 23));
}

// Between 1 and 1.125 times 1/x, for |x| < 2^127: subtracting the bits from a constant negates the exponent.
sfpi_inline vFloat recip_seed(vFloat x) { return as<vFloat>(vInt(0x7f000000) - bits(x)); }

// 1/s, for s from 1 to 1.125.
sfpi_inline vFloat recip_near_one(vFloat s) { return horner(s, 0.845703125f, -2.685546875f, 2.83984375f); }

template <bool Fine>
sfpi_inline vFloat recip_in_range(vFloat x) {
    vFloat seed = recip_seed(x);
    vFloat near_one = x * seed;
    vFloat inverse = recip_near_one(near_one);
    if constexpr (Fine) inverse = (-near_one * inverse + 1.0f) * inverse + inverse;
    return mul(inverse, seed);
}

template <bool Fine>
sfpi_inline vFloat recip(vFloat x) {
    vFloat result = recip_in_range<Fine>(x);
    v_if(nearby(exexp(x) >= 127)) { result = 0.0f; }
    v_endif;
    return result;
}

// a / b, given a fine 1 / b. One step of Newton's method makes it exact if the quotient is a float.
sfpi_inline vFloat quotient(vFloat a, vFloat b, vFloat inverse) {
    vFloat result = mul(a, inverse);
    vFloat remainder = mad(-b, result, a);
    v_if(nearby(exexp(remainder) < 128)) { result = remainder * inverse + result; }
    v_endif;
    return result;
}

template <bool Fine>
sfpi_inline vFloat divide(vFloat a, vFloat b) {
    // The reciprocal would be subnormal.
    v_if(nearby(exexp(b) >= 126)) {
        a = mul(a, 0.25f);
        b = mul(b, 0.25f);
    }
    v_endif;
    return Fine ? quotient(a, b, recip<true>(b)) : mul(a, recip<false>(b));
}

// a / b, correctly rounded, for 1 <= b < 2 and 1 <= a / b < 2. Every remainder is exact.
sfpi_inline vFloat rounded_unit_quotient(vFloat a, vFloat b) {
    constexpr float TO_12_BITS = ROUNDER / 2048;
    vFloat inverse = recip_in_range<false>(b);
    vFloat minus_head = sub(TO_12_BITS, mad(a, inverse, TO_12_BITS));
    vFloat high = leading<12>(b);
    vFloat low = sub(b, high);
    vFloat remainder = mad(minus_head, low, mad(minus_head, high, a));
    vFloat minus_result = mad(negate(remainder), inverse, minus_head);
    vFloat minus_tail = sub(minus_result, minus_head);
    remainder = mad(minus_tail, low, mad(minus_tail, high, remainder));
    vFloat slack = mad(absolute(remainder), -2 * TWO_TO_23, high + low);
    v_if(bits(slack) < 0) { minus_result = sub(minus_result, copysgn(vFloat(1 / TWO_TO_23), remainder)); }
    v_endif;
    return absolute(minus_result);
}

sfpi_inline vFloat divide_rounded(vFloat a, vFloat b) {
    vFloat above = sfpi::setexp(absolute(a), 127), below = sfpi::setexp(absolute(b), 127);
    v_if(nearby(bits(above) < bits(below))) { above = sfpi::addexp(above, 1); }
    v_endif;
    vFloat result = rounded_unit_quotient(above, below);
    // The difference of the bits borrows from the exponent just where `above` was doubled.
    result = scaled(result, as<vInt>(as<vUInt>(bits(absolute(a)) - bits(absolute(b)) + 0x7f000000) >> 23));
    v_if(biased_exponent(a) == 0) { result = 0.0f; }
    v_endif;
    v_if(nearby(exexp(a) >= 128)) { result = a; }
    v_endif;
    v_if(biased_exponent(b) == 0) { result = mul(a, INFINITE); }
    v_endif;
    v_if(nearby(exexp(b) >= 128)) { result = mul(a, 0.0f); }
    v_endif;
    return copysgn(result, bits(a) ^ bits(b));
}

// Takes the nearest multiple of high + low from r, exactly, if that is under 2^12 times it.
sfpi_inline vFloat less_multiple(vFloat r, vFloat high, vFloat low, vFloat minus_inverse) {
    vFloat minus_times = (mul(r, minus_inverse) + ROUNDER) + -ROUNDER;
    return mad(minus_times, low, mad(minus_times, high, r));
}

// The exact remainder, with the sign of a. It is long division of the significands, 11 bits at a time, and a
// vector cannot stop early.
sfpi_inline vFloat fmod(vFloat a, vFloat b) {
    vFloat unit = sfpi::setexp(absolute(b), 127);
    vFloat minus_inverse = sfpi::setsgn(recip_in_range<false>(unit), 1);
    vFloat high = leading<12>(unit);
    vFloat low = sub(unit, high);
    vInt places = exexp(a) - exexp(b);
    vFloat r = sfpi::setexp(absolute(a), 127);
#pragma GCC unroll 1
    for (int step = 0; step < 23; ++step) {
        v_if(nearby(places >= 11)) {
            r *= 2048.0f;
            places -= 11;
        }
        v_endif;
        r = less_multiple(r, high, low, minus_inverse);
    }
    r = less_multiple(mul(r, as<vFloat>((places + 127) << 23)), high, low, minus_inverse);
    v_if(bits(r) < 0) { r += high + low; }
    v_endif;
    r = copysgn(mul(r, as<vFloat>(bits(b) & infinity_bits())), a);
    v_if(nearby(bits(absolute(a)) < bits(absolute(b)))) { r = a; }
    v_endif;
    v_if(nearby(exexp(a) >= 128) || biased_exponent(b) == 0) { r = NOT_A_NUMBER; }
    v_endif;
    return or_nan(b, r);
}

// Long division of the sizes. Where the signs differ, taking one from the dividend makes it round down.
template <bool Remainder>
sfpi_inline vInt divide_whole(vInt a, vInt b) {
    vInt n = absolute(a), divisor = absolute(b), rest = 0;
    v_if((a ^ b) < 0 && a != 0) { n -= 1; }
    v_endif;
#pragma GCC unroll 1
    for (int step = 0; step < 32; ++step) {
        rest = (rest << 1) | sign_bit(n);
        n = n << 1;
        vInt less = rest - divisor;
        v_if(less >= 0) { rest = less, n += 1; }
        v_endif;
    }
    vInt result = Remainder ? rest : n;
    v_if((a ^ b) < 0 && a != 0) { result = Remainder ? divisor + ~result : ~result; }
    v_endif;
    if constexpr (Remainder) {
        v_if(b < 0) { result = -result; }
        v_endif;
    }
    v_if(b == 0) { result = 0; }
    v_endif;
    return result;
}

sfpi_inline vInt floor_divide(vInt a, vInt b) { return divide_whole<false>(a, b); }

sfpi_inline vInt modulo(vInt a, vInt b) { return divide_whole<true>(a, b); }

// Between 1 and 1.089 times 1/sqrt(|x|), and finite even for zero and infinity.
sfpi_inline vFloat rsqrt_seed(vFloat x) {
    vInt halved = as<vInt>(as<vUInt>(absolute(x)) >> 1);
    return as<vFloat>(vInt(0x5f400000) - halved);
}

// 1/sqrt(s), for s from 1 to 1.186.
sfpi_inline vFloat rsqrt_near_one(vFloat s) { return horner(s, 0.3056640625f, -1.107421875f, 1.8017578125f); }

sfpi_inline vFloat rsqrt_in_range(vFloat x) {
    vFloat seed = rsqrt_seed(x);
    return mul(rsqrt_near_one(x * seed * seed), seed);
}

sfpi_inline vFloat nan_if_negative(vFloat x, vFloat result) {
    v_if(bits(x) < 0 && biased_exponent(x) != 0) { result = NOT_A_NUMBER; }
    v_endif;
    return result;
}

sfpi_inline vFloat with_rsqrt_limits(vFloat x, vFloat result) {
    v_if(nearby(exexp(x) >= 128)) { result = 0.0f; }
    v_endif;
    v_if(bits(x) < 0) { result = NOT_A_NUMBER; }
    v_endif;
    v_if(biased_exponent(x) == 0) { result = copysgn(vFloat(INFINITE), x); }
    v_endif;
    return result;
}

sfpi_inline vFloat rsqrt_coarse(vFloat x) { return with_rsqrt_limits(x, rsqrt_in_range(x)); }

// After one step of Newton's method.
sfpi_inline vFloat rsqrt_refined(vFloat x) {
    vFloat estimate = rsqrt_in_range(x);
    vFloat root = x * estimate;
    vFloat shortfall = root * -estimate + 1.0f;
    return sfpi::addexp(estimate, -1) * shortfall + estimate;
}

sfpi_inline vFloat rsqrt_fine(vFloat x) { return with_rsqrt_limits(x, rsqrt_refined(x)); }

// For an x that is normal and above 0, or infinite. A NaN passes through the arithmetic.
sfpi_inline vFloat rsqrt_positive(vFloat x) {
    vFloat result = rsqrt_refined(x);
    v_if((bits(x) ^ infinity_bits()) == 0) { result = 0.0f; }
    v_endif;
    return result;
}

sfpi_inline vFloat sqrt_coarse(vFloat x) { return nan_if_negative(x, mul(x, rsqrt_in_range(x))); }

// Exact if the root is a float. It works on x from 1 to 4, where no remainder underflows.
template <bool Rounded>
sfpi_inline vFloat sqrt_fine(vFloat x) {
    vFloat unit = sfpi::setexp(x, ((biased_exponent(x) + 1) & 1) + 127);
    vFloat inverse = rsqrt_in_range(unit);
    vFloat root = mul(unit, inverse);
    root = mad(mad(-root, root, unit), sfpi::addexp(inverse, -1), root);
    if constexpr (Rounded) {
        vFloat high = leading<12>(root);
        vFloat low = sub(root, high);
        vFloat remainder = mad(-low, low, mad(mul(high, -2.0f), low, mad(-high, high, unit)));
        v_if(bits(mad(remainder, -TWO_TO_23, root)) < 0) { root += 1 / TWO_TO_23; }
        v_elseif(bits(mad(remainder, -TWO_TO_23, negate(root))) >= 0) { root -= 1 / TWO_TO_23; }
        v_endif;
    }
    root = mul(root, as<vFloat>((as<vUInt>(biased_exponent(x) + 127) >> 1) << 23));
    v_if(nearby(exexp(x) >= 128)) { root = x; }
    v_endif;
    v_if(bits(x) < 0) { root = NOT_A_NUMBER; }
    v_endif;
    v_if(biased_exponent(x) == 0) { root = 0.0f; }
    v_endif;
    return root;
}

}  // namespace tk
