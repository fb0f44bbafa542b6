// Exponentials, logarithms and powers. dialects/functions.py has their errors, and says which of them lose a NaN.
//
// Coefficients are minimax fits of the relative error. Those of the coarse 2^x are fp16 numbers, which load in
// one instruction, and give exactly 1 at 0.

#pragma once

#include "tk_quotients.h"

namespace tk {

// A power of two, t, is carried as 1 + (t + 127) / 256, or as minus that. The first 8 bits of the mantissa
// are then the exponent of 2^t, and the others are the fraction of t.
constexpr float ZEROTH_POWER = 1 + 127.0f / 256, INFINITE_POWER = 1 + 255.0f / 256;

// Moves that exponent to where a float keeps it. The sign becomes negative.
sfpi_inline vFloat fixed_point(vFloat carried) { return as<vFloat>(bits(carried) << 8); }

// 2^f from -(1 + f), by a cubic that has no square term.
constexpr float EXP2_LINEAR = -0.466552734375f, EXP2_CONSTANT = 0.457275390625f;

sfpi_inline vFloat exp2_fraction(vFloat x) { return horner(x, mul(exp2_cubic(), x), EXP2_LINEAR, EXP2_CONSTANT); }

// Two vectors at once share each constant, and each fills the other's waits.
struct Pair {
    vFloat a, b;
};

sfpi_inline Pair horner_step(Pair x, Pair sum, vFloat coefficient) {
    return {mad(sum.a, x.a, coefficient), mad(sum.b, x.b, coefficient)};
}

template <typename... Floats>
sfpi_inline Pair horner(Pair x, Pair sum, Floats... coefficients) {
    ((sum = horner_step(x, sum, coefficients)), ...);
    return sum;
}

sfpi_inline Pair exp2_fraction(vFloat a, vFloat b) {
    return horner(Pair{a, b}, Pair{mul(exp2_cubic(), a), mul(exp2_cubic(), b)}, EXP2_LINEAR, EXP2_CONSTANT);
}

sfpi_inline vFloat exp2_of(vFloat carried) {
    vFloat fixed = fixed_point(carried);
    return sfpi::copyexp(exp2_fraction(sfpi::setexp(fixed, 127)), fixed);
}

sfpi_inline vFloat clamp_power(vFloat carried) { return larger(smaller(carried, INFINITE_POWER), 1.0f); }

sfpi_inline vFloat exp_coarse(vFloat x) { return exp2_of(clamp_power(x * scaled_log2_e() + ZEROTH_POWER)); }

sfpi_inline Pair exp2_of_fixed(vFloat a, vFloat b) {
    Pair power = exp2_fraction(sfpi::setexp(a, 127), sfpi::setexp(b, 127));
    return {sfpi::copyexp(power.a, a), sfpi::copyexp(power.b, b)};
}

sfpi_inline Pair exp_coarse(vFloat a, vFloat b) {
    vFloat bias = ZEROTH_POWER;
    a = mad(a, scaled_log2_e(), bias);
    b = mad(b, scaled_log2_e(), bias);
    a = fixed_point(clamp_power(a));
    b = fixed_point(clamp_power(b));
    return exp2_of_fixed(a, b);
}

// 2^(256 * rate * x).
sfpi_inline vFloat exp_at_rate(vFloat x, vFloat rate) {
    vFloat carried = mad(x, rate, ZEROTH_POWER);
    return or_nan(carried, exp2_of(clamp_power(carried)));
}

// The same for an exponent up to 0, which needs one clamp.
sfpi_inline vFloat fall_at_rate(vFloat x, vFloat rate) {
    return exp2_of(larger(mad(x, rate, ZEROTH_POWER), 1.0f));
}

sfpi_inline Pair fall_at_rate(vFloat a, vFloat rate_a, vFloat b, vFloat rate_b) {
    vFloat bias = ZEROTH_POWER;
    a = mad(a, rate_a, bias);
    b = mad(b, rate_b, bias);
    a = larger(a, 1.0f), b = larger(b, 1.0f);
    b = fixed_point(b), a = fixed_point(a);  // in the other order SFPI 7.87 adds a move
    return exp2_of_fixed(a, b);
}

sfpi_inline vFloat exp_falling(vFloat x) { return fall_at_rate(x, scaled_log2_e()); }

sfpi_inline Pair exp_falling(vFloat a, vFloat b) {
    return fall_at_rate(a, scaled_log2_e(), b, scaled_log2_e());
}

// |x| up to 88, with any NaN kept: the hardware's absolute value leaves a negative NaN below every number.
sfpi_inline vFloat depth(vFloat x) { return smaller(sfpi::abs(sfpi::setsgn(x, 1)), 88.0f); }

// The power of two, without the sign that `fixed_point` gave it.
sfpi_inline vFloat whole_power(vFloat fixed) { return as<vFloat>(bits(fixed) & infinity_bits()); }

// exp(-|x|), which needs one clamp. A NaN spoils the fraction through a product with 0.
sfpi_inline vFloat decay(vFloat x) {
    x = depth(x);
    vFloat fixed = fixed_point(mad(x, scaled_log2_e(), -ZEROTH_POWER));
    vFloat power = exp2_fraction(mad(x, 0.0f, sfpi::setexp(fixed, 127)));
    return mul(power, whole_power(fixed));
}

sfpi_inline Pair decay(vFloat a, vFloat b) {
    a = depth(a), b = depth(b);
    vFloat bias = -ZEROTH_POWER;
    Pair fixed{mad(a, scaled_log2_e(), bias), mad(b, scaled_log2_e(), bias)};
    fixed = {fixed_point(fixed.a), fixed_point(fixed.b)};
    a = mad(a, 0.0f, sfpi::setexp(fixed.a, 127));
    b = mad(b, 0.0f, sfpi::setexp(fixed.b, 127));
    Pair power = exp2_fraction(a, b);
    fixed = {whole_power(fixed.a), whole_power(fixed.b)};
    return {mul(power.a, fixed.a), mul(power.b, fixed.b)};
}

// Taking this from n / 256 leaves 127 - n in the low bits.
constexpr float DECAY_ROUNDER = (ROUNDER + 127) / 256;

// ln 2 in two parts, of which the first has an exact product with an exponent.
constexpr float LN2_HIGH = 0.693359375f, LN2_LOW = -2.1219444e-4f;

// exp(-r) for |r| up to ln(2) / 2, from the highest power down.
constexpr float DECAY_5 = -0.0083160400390625f, DECAY_4 = 0.041900634765625f;
constexpr float DECAY_3 = -0.166671165f, DECAY_2 = 0.499991578f;

sfpi_inline vFloat low_bits_as_exponent(vFloat x) { return as<vFloat>(bits(x) << 23); }

// exp(-|x|) as 2^-n * exp(-r). A NaN stays in r.
sfpi_inline vFloat decay_fine(vFloat x) {
    x = depth(x);
    vFloat rounder = -DECAY_ROUNDER;
    vFloat rounded = mad(x, scaled_log2_e(), rounder);
    vFloat n = sub(rounded, rounder);
    vFloat r = mad(n, -LN2_LOW * 256, mad(n, -LN2_HIGH * 256, x));
    return mul(horner(r, DECAY_5, DECAY_4, DECAY_3, DECAY_2, -1.0f, 1.0f), low_bits_as_exponent(rounded));
}

sfpi_inline Pair decay_fine(vFloat a, vFloat b) {
    Pair r{depth(a), depth(b)};
    vFloat rounder = -DECAY_ROUNDER;
    Pair rounded{mad(r.a, scaled_log2_e(), rounder), mad(r.b, scaled_log2_e(), rounder)};
    Pair n{sub(rounded.a, rounder), sub(rounded.b, rounder)};
    vFloat high = -LN2_HIGH * 256;
    r = {mad(n.a, high, r.a), mad(n.b, high, r.b)};
    vFloat low = -LN2_LOW * 256;
    r = {mad(n.a, low, r.a), mad(n.b, low, r.b)};
    vFloat first = DECAY_5;
    Pair sum = horner(r, Pair{first, first}, DECAY_4, DECAY_3, DECAY_2, -1.0f, 1.0f);
    return {mul(sum.a, low_bits_as_exponent(rounded.a)), mul(sum.b, low_bits_as_exponent(rounded.b))};
}

// A number as `scaled(fraction, exponent)`, so that it can be multiplied before it leaves a float's range.
struct Unscaled {
    vFloat fraction;
    vInt exponent;
};

// For |r| up to ln(2) / 2.
sfpi_inline vFloat exp_near_zero(vFloat r) {
    return horner(r, 0.00138145592f, 0.00836873615f, 0.041668389f, 0.166665211f, 0.49999994f, 1.0f, 1.0f);
}

// exp(high + low), for |high| up to 170 and a small `low`.
template <typename... Low>
sfpi_inline Unscaled exp_unscaled(vFloat high, Low... low) {
    vFloat rounded = (high + ... + low) * scaled_log2_e() + ROUNDER / 256;
    vFloat n = rounded + -ROUNDER / 256;          // a power of two, over 256
    vFloat r = n * (-LN2_HIGH * 256) + high;
    r = n * (-LN2_LOW * 256) + (r + ... + low);
    return {exp_near_zero(r), bits(rounded) + 254};
}

sfpi_inline vFloat exp_in_range(vFloat x) {
    auto [fraction, exponent] = exp_unscaled(x);
    return scaled(fraction, exponent);
}

sfpi_inline vFloat exp_fine(vFloat x) { return exp_in_range(smaller(larger(x, -88.0f), 89.0f)); }

// A finite |x| is 2^n * (1 + f), with 1 + f between about sqrt(1/2) and sqrt(2). These give f and n.
constexpr int32_t SQRT_HALF_BITS = 0x3f350000, ONE_BITS = 0x3f800000;

sfpi_inline vFloat carried_up(vFloat x) { return as<vFloat>(bits(x) + (ONE_BITS - SQRT_HALF_BITS)); }

sfpi_inline vFloat log_fraction(vFloat x) { return as<vFloat>(vInt(sfpi::exman(carried_up(x))) + SQRT_HALF_BITS) - 1.0f; }

sfpi_inline vFloat log_exponent(vFloat x) { return magnitude_to_float(biased_exponent(carried_up(x))) + -127.0f; }

template <bool Fine>
sfpi_inline vFloat log_in_range(vFloat x) {
    vFloat n = log_exponent(x), f = log_fraction(x);
    vFloat series;
    if constexpr (Fine) {
        series = horner(f, 0.0874239802f, -0.1431095f, 0.149170503f, -0.165700465f, 0.199621052f,
                        -0.250017732f, 0.333339512f, -0.499999911f);
    } else {
        series = horner(f, 0.178482816f, -0.269931912f, 0.335702419f, -0.499535233f);
    }
    vFloat rest = mul(series, f) * f + f;
    return n * 0.693147181f + rest;
}

// Puts right the logarithm `result` where x is infinite, negative or zero.
sfpi_inline vFloat with_log_limits(vFloat x, vFloat result) {
    v_if(nearby(exexp(x) >= 128)) { result = x; }
    v_endif;
    v_if(bits(x) < 0) { result = NOT_A_NUMBER; }
    v_endif;
    v_if(biased_exponent(x) == 0) { result = -INFINITE; }
    v_endif;
    return result;
}

template <bool Fine>
sfpi_inline vFloat log(vFloat x) {
    return with_log_limits(x, log_in_range<Fine>(x));
}

template <bool Fine>
sfpi_inline vFloat log1p(vFloat x) {
    vFloat result = log_in_range<Fine>(x + 1.0f);
    vFloat sum = x + 1.0f;
    vFloat lost = x - (sum - 1.0f);
    vFloat slope = recip_seed(smaller(sum, TWO_TO_23 * TWO_TO_23));
    return with_log_limits(sum, lost * slope + result);
}

// The logarithm of |x|^y, given that of |x|. It takes 0 * inf and 0 * NaN as 0.
sfpi_inline vFloat log_of_power(vFloat log_base, vFloat y) {
    vFloat product = mul(log_base, y);
    v_if(bits(log_base) == 0 || biased_exponent(y) == 0) { product = 0.0f; }
    v_endif;
    return product;
}

// x^y, given |x|^y.
sfpi_inline vFloat with_power_sign(vFloat x, vFloat y, vFloat power) {
    vFloat count = smaller(larger(absolute(y), 0.5f), 2 * TWO_TO_23);
    v_if(bits(x) < 0) { power = or_nan(y, power); }  // only +1 to the power of NaN is 1
    v_endif;
    vInt shift = exexp(count);
    vInt units_and_fraction = as<vInt>(sfpi::shft(significand(count) << 8, shift));
    v_if(bits(x) < 0 && biased_exponent(y) != 0) {
        v_if((units_and_fraction << 1) == 0) { power = copysgn(power, units_and_fraction); }
        v_elseif(sfpi::is_normal(x)) { power = NOT_A_NUMBER; }
        v_endif;
    }
    v_endif;
    return power;
}

sfpi_inline vFloat pow_coarse(vFloat x, vFloat y) {
    vFloat log_power = log_of_power(log<true>(absolute(x)), y);
    return with_power_sign(x, y, or_nan(log_power, exp_coarse(log_power)));
}

// log2(|x|) to about 30 bits, as a part of 12 and the rest. It sums 2 * atanh(s) with s = f / (2 + f).
sfpi_inline Pair log2_in_parts(vFloat x) {
    vFloat f = log_fraction(x);
    vFloat inverse = recip_in_range<true>(f + 2.0f);
    vFloat high = leading<12>(mul(f, inverse));
    vFloat short_f = leading<12>(f);
    vFloat rest = mad(negate(high), short_f, mad(high, -2.0f, f));
    vFloat low = mul(mad(sub(short_f, f), high, rest), inverse);
    vFloat s = high + low;
    vFloat square = mul(s, s);
    s = mul(s, square);
    low = mad(horner(square, 0.117987601f, 0.142682718f, 0.200001732f, 0.333333328f), s, low);
    low = mad(high, 0.000624456778f, mul(low, 2.88539008f));  // 2 / ln 2, whole and in two parts
    high = mul(high, 2.884765625f);
    vFloat n = log_exponent(absolute(x));  // of x itself, it would be worked out with f and hold a register
    vFloat head = leading<12>((high + low) + n);
    return {head, (sub(n, head) + high) + low};
}

// Within three ulps of a number of 16 bits, x becomes that number. So a small whole power is exact.
sfpi_inline vFloat snapped(vFloat x) {
    vFloat above = as<vFloat>(bits(x) + 3);
    v_if(nearby((bits(above) & 255) < 7)) { x = leading<16>(above); }
    v_endif;
    return x;
}

sfpi_inline vFloat pow_fine(vFloat x, vFloat y) {
    auto [head, tail] = log2_in_parts(x);
    vFloat short_y = leading<12>(y);
    vFloat low = mad(sub(y, short_y), head, mul(y, tail));
    vFloat high = mul(short_y, head);
    vFloat rough = log_of_power(with_log_limits(absolute(x), head), y);
    v_if(biased_exponent(rough) == 0 || nearby(exexp(rough) >= 8)) {
        high = rough;
        low = 0.0f;
    }
    v_endif;
    high = smaller(larger(high, -200.0f), 200.0f);
    vFloat rounded = (high + low) + ROUNDER;
    vFloat fraction = exp_near_zero(mul(sub(high, rounded + -ROUNDER) + low, 0.693147181f));
    return with_power_sign(x, y, or_nan(rough, scaled(snapped(fraction), bits(rounded) + 254)));
}

}  // namespace tk
