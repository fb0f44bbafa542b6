// Approximated vector functions, each in a coarse and a fine form. dialects/functions.py has their errors.
//
// Coefficients are minimax fits of the relative error. Those of the three polynomials on the hot paths
// (2^x, 1/x and 1/sqrt(x)) are fp16 numbers, which load in one instruction, and add up to exactly 1.
// The SFPU has no subnormals, and a NaN operand does not always give a NaN.

#pragma once

#include "tk_exact.h"

namespace tk {

constexpr float INFINITE = __builtin_inff();
constexpr float NOT_A_NUMBER = __builtin_nanf("");

// Adding this rounds a number under 2^22 to an integer, and leaves that in the low bits of the sum.
constexpr float ROUNDER = 1.5f * TWO_TO_23;

// Every routine agrees on the programmable constants, so they are set once and routines chain freely.
sfpi_inline void set_shared_constants() {
    sfpi::vConstFloatPrgm0 = 1.44269504f / 256;
    sfpi::vConstFloatPrgm1 = -0.07666015625f;
    sfpi::vConstIntPrgm2 = 0x7f000001;
}

sfpi_inline vFloat scaled_log2_e() { return sfpi::vConstFloatPrgm0; }

sfpi_inline vFloat exp2_cubic_coefficient() { return sfpi::vConstFloatPrgm1; }

sfpi_inline vInt recip_seed_bits() { return sfpi::vConstIntPrgm2; }

// Horner's rule, highest power first. Each coefficient is loaded while the last step's result is awaited.
template <typename... Floats>
sfpi_inline vFloat horner(vFloat x, vFloat sum, Floats... coefficients) {
    ((sum = sum * x + coefficients), ...);
    return sum;
}

// Reciprocals. A divisor above 2^126 counts as infinite.

// Between 1 and 1.125 times 1/x, for |x| < 2^127: subtracting the bits from a constant negates the exponent.
sfpi_inline vFloat recip_seed(vFloat x) { return as<vFloat>(~bits(x) + recip_seed_bits()); }

// 1/s, for s from 1 to 1.125.
sfpi_inline vFloat recip_near_one(vFloat s) { return horner(s, 0.845703125f, -2.685546875f, 2.83984375f); }

sfpi_inline vFloat recip_in_range(vFloat x) {
    vFloat seed = recip_seed(x);
    return mul(recip_near_one(x * seed), seed);
}

sfpi_inline vFloat recip_coarse(vFloat x) {
    vFloat result = recip_in_range(x);
    v_if(nearby(exexp(x) >= 127)) { result = 0.0f; }
    v_endif;
    return result;
}

sfpi_inline vFloat div_coarse(vFloat a, vFloat b) { return mul(a, recip_coarse(b)); }

// One step of Newton's method, which is exact if the quotient is a float.
sfpi_inline vFloat div_fine(vFloat a, vFloat b) {
    vFloat inverse = recip_coarse(b);
    vFloat quotient = mul(a, inverse);
    vFloat remainder = mad(-b, quotient, a);
    v_if(nearby(exexp(remainder) < 128)) { quotient = remainder * inverse + quotient; }
    v_endif;
    return quotient;
}

sfpi_inline vFloat recip_fine(vFloat x) { return div_fine(1.0f, x); }

// a / b, given a coarse 1 / b, where nothing is infinite.
sfpi_inline vFloat refined_quotient(vFloat a, vFloat b, vFloat inverse) {
    vFloat quotient = mul(a, inverse);
    return (-b * quotient + a) * inverse + quotient;
}

// Exponentials.

// A power of two, t, is carried as 1 + (t + 127) / 256, or as minus that. The first 8 bits of the mantissa
// are then the exponent of 2^t, and the others are the fraction of t.
constexpr float ZEROTH_POWER = 1 + 127.0f / 256, INFINITE_POWER = 1 + 255.0f / 256;

// Moves that exponent to where a float keeps it. The sign becomes negative.
sfpi_inline vFloat fixed_point(vFloat carried) { return as<vFloat>(bits(carried) << 8); }

// With exp2_cubic_coefficient(), these give 2^f from -(1 + f).
constexpr float EXP2_COEFFICIENTS[] = {-0.001953125f, -0.468994140625f, 0.456298828125f};

sfpi_inline vFloat exp2_of(vFloat carried) {
    vFloat fixed = fixed_point(carried);
    vFloat fraction = sfpi::setexp(fixed, 127);
    vFloat power = exp2_cubic_coefficient();
#pragma GCC unroll 3
    for (float coefficient : EXP2_COEFFICIENTS) power = power * fraction + coefficient;
    return sfpi::copyexp(power, fixed);
}

sfpi_inline vFloat clamp_power(vFloat carried) { return maximum(minimum(carried, INFINITE_POWER), 1.0f); }

sfpi_inline vFloat exp_coarse(vFloat x) { return exp2_of(clamp_power(x * scaled_log2_e() + ZEROTH_POWER)); }

struct Pair {
    vFloat a, b;
};

// Two at once share each constant, and each fills the other's waits.
sfpi_inline Pair exp_coarse(vFloat a, vFloat b) {
    vFloat bias = ZEROTH_POWER;
    a = mad(a, scaled_log2_e(), bias);
    b = mad(b, scaled_log2_e(), bias);
    a = fixed_point(clamp_power(a));
    b = fixed_point(clamp_power(b));
    Pair fraction{sfpi::setexp(a, 127), sfpi::setexp(b, 127)};
    Pair power{exp2_cubic_coefficient(), exp2_cubic_coefficient()};
#pragma GCC unroll 3
    for (float coefficient : EXP2_COEFFICIENTS) {
        vFloat shared = coefficient;
        power.a = mad(power.a, fraction.a, shared);
        power.b = mad(power.b, fraction.b, shared);
    }
    return {sfpi::copyexp(power.a, a), sfpi::copyexp(power.b, b)};
}

// For x from -87.5, which gives 0, to 89, which gives infinity.
sfpi_inline vFloat exp_in_range(vFloat x) {
    vFloat rounded = x * scaled_log2_e() + ROUNDER / 256;
    vFloat n = rounded + -ROUNDER / 256;      // a power of two, over 256
    vFloat r = n * (-0.693359375f * 256) + x;  // ln 2 in two parts, the first product being exact
    r = n * (2.1219444e-4f * 256) + r;
    vFloat half_scale = as<vFloat>((bits(rounded) + 126) << 23);
    vFloat twice =
        horner(r, 0.00276291184f, 0.0167374723f, 0.083336778f, 0.333330423f, 0.999999881f, 2.0f, 2.0f);
    return mul(twice, half_scale);
}

sfpi_inline vFloat exp_fine(vFloat x) { return exp_in_range(minimum(maximum(x, -87.5f), 89.0f)); }

// Here 1 + exp(-x) is between 2^126 and 2^127, so that its reciprocal is exactly 0.
constexpr float SIGMOID_FLOOR = -87.5f;

// 1 + exp(-x), for x >= SIGMOID_FLOOR.
sfpi_inline vFloat sigmoid_divisor(vFloat x) {
    return exp2_of(minimum(x * scaled_log2_e() + -ZEROTH_POWER, -1.0f)) + 1.0f;
}

sfpi_inline vFloat sigmoid_coarse(vFloat x) {
    return recip_in_range(sigmoid_divisor(maximum(x, SIGMOID_FLOOR)));
}

sfpi_inline vFloat silu_coarse(vFloat x) {
    x = maximum(x, SIGMOID_FLOOR);
    vFloat divisor = sigmoid_divisor(x);
    vFloat seed = recip_seed(divisor);
    vFloat near_one = divisor * seed;
    vFloat estimate = x * seed;
    return mul(recip_near_one(near_one), estimate);
}

sfpi_inline vFloat sigmoid_fine(vFloat x) {
    x = minimum(maximum(x, SIGMOID_FLOOR), -SIGMOID_FLOOR);
    vFloat divisor = exp_in_range(-x) + 1.0f;
    return refined_quotient(1.0f, divisor, recip_in_range(divisor));
}

sfpi_inline vFloat silu_fine(vFloat x) {
    vFloat sigmoid = sigmoid_fine(x);
    return mul(maximum(x, SIGMOID_FLOOR), sigmoid);
}

// Logarithms.

// For positive finite x, split as 2^n * (1 + f) with 1 + f between about sqrt(1/2) and sqrt(2).
template <bool Fine>
sfpi_inline vFloat log_in_range(vFloat x) {
    constexpr int32_t SQRT_HALF_BITS = 0x3f350000, ONE_BITS = 0x3f800000;
    vFloat carried = as<vFloat>(bits(x) + (ONE_BITS - SQRT_HALF_BITS));
    vFloat f = as<vFloat>(vInt(sfpi::exman(carried)) + SQRT_HALF_BITS) - 1.0f;
    vFloat n = magnitude_to_float(biased_exponent(carried)) + -127.0f;
    vFloat series;
    if constexpr (Fine) {
        series = horner(f, 0.0874239802f, -0.1431095f, 0.149170503f, -0.165700465f, 0.199621052f,
                        -0.250017732f, 0.333339512f, -0.499999911f);
    } else {
        series = horner(f, 0.178482816f, -0.269931912f, 0.335702419f, -0.499535233f);
    }
    vFloat log_fraction = mul(series, f) * f + f;
    return n * 0.693147181f + log_fraction;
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
sfpi_inline vFloat log1p(vFloat x) {
    vFloat result = log_in_range<Fine>(x + 1.0f);
    vFloat sum = x + 1.0f;
    vFloat lost = x - (sum - 1.0f);
    vFloat slope = recip_seed(minimum(sum, TWO_TO_23 * TWO_TO_23));
    return with_log_limits(sum, lost * slope + result);
}

sfpi_inline vFloat log_coarse(vFloat x) { return with_log_limits(x, log_in_range<false>(x)); }

sfpi_inline vFloat log_fine(vFloat x) { return with_log_limits(x, log_in_range<true>(x)); }

sfpi_inline vFloat log1p_coarse(vFloat x) { return log1p<false>(x); }

sfpi_inline vFloat log1p_fine(vFloat x) { return log1p<true>(x); }

// The natural logarithm of |x|^y, taking 0 * inf as 0.
sfpi_inline vFloat log_of_power(vFloat x, vFloat y) {
    vFloat log_base = log_in_range<true>(absolute(x));
    log_base = with_log_limits(absolute(x), log_base);
    vFloat product = mul(log_base, y);
    v_if(bits(log_base) == 0) { product = 0.0f; }
    v_endif;
    return where<vFloat>(y, product, 0.0f);
}

// x^y, given |x|^y.
sfpi_inline vFloat with_power_sign(vFloat x, vFloat y, vFloat power) {
    vFloat count = minimum(maximum(absolute(y), 0.5f), 2 * TWO_TO_23);
    vInt shift = exexp(count);
    vInt units_and_fraction = as<vInt>(sfpi::shft(significand(count) << 8, shift));
    v_if(bits(x) < 0 && bits(absolute(y)) != 0) {
        v_if((units_and_fraction << 1) == 0) { power = copysgn(power, units_and_fraction); }
        v_elseif(sfpi::is_normal(x)) { power = NOT_A_NUMBER; }
        v_endif;
    }
    v_endif;
    return power;
}

sfpi_inline vFloat pow_coarse(vFloat x, vFloat y) {
    return with_power_sign(x, y, exp_coarse(log_of_power(x, y)));
}

sfpi_inline vFloat pow_fine(vFloat x, vFloat y) {
    return with_power_sign(x, y, exp_fine(log_of_power(x, y)));
}

// Roots.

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

sfpi_inline vFloat rsqrt_fine(vFloat x) {
    vFloat estimate = rsqrt_in_range(x);
    vFloat root = x * estimate;
    vFloat shortfall = root * -estimate + 1.0f;
    return with_rsqrt_limits(x, sfpi::addexp(estimate, -1) * shortfall + estimate);
}

sfpi_inline vFloat sqrt_coarse(vFloat x) { return nan_if_negative(x, mul(x, rsqrt_in_range(x))); }

sfpi_inline vFloat sqrt_fine(vFloat x) {
    vFloat inverse = rsqrt_in_range(x);
    vFloat root = mul(x, inverse);
    vFloat remainder = -root * root + x;
    v_if(nearby(exexp(remainder) < 128)) { root = remainder * sfpi::addexp(inverse, -1) + root; }
    v_endif;
    return nan_if_negative(x, root);
}

// tanh and erf, as x * P(x^2) / Q(x^2) up to a limit where they have all but reached 1.

sfpi_inline vFloat saturate(vFloat x, float limit, vFloat ratio) {
    vFloat magnitude = minimum(absolute(ratio), 1.0f);
    v_if(nearby(bits(absolute(x)) >= bits(limit))) { magnitude = 1.0f; }
    v_endif;
    return copysgn(magnitude, x);
}

sfpi_inline vFloat tanh_coarse(vFloat x) {
    vFloat square = x * x;
    vFloat p = horner(square, 0.000677900098f, 0.10273581f, 1.0f) * x;
    vFloat q = horner(square, 0.0129038421f, 0.435847849f, 1.0f);
    return saturate(x, 5.0f, recip_in_range(q) * p);
}

sfpi_inline vFloat tanh_fine(vFloat x) {
    vFloat q = horner(x * x, 7.80472362e-7f, 0.000329103728f, 0.0258902032f, 0.46717301f, 1.0f);
    vFloat inverse = recip_in_range(q);
    vFloat p = horner(x * x, 1.34198075e-8f, 2.06612513e-5f, 0.00349899544f, 0.133839801f, 1.0f);
    return saturate(x, 9.0f, refined_quotient(mul(p, x), q, inverse));
}

sfpi_inline vFloat erf_coarse(vFloat x) {
    vFloat square = x * x;
    vFloat p = horner(square, 0.0293842517f, 0.173671097f, 1.12837923f) * x;
    vFloat q = horner(square, 0.00352929044f, 0.0896833241f, 0.486809939f, 1.0f);
    return saturate(x, 2.875f, recip_in_range(q) * p);
}

sfpi_inline vFloat erf_fine(vFloat x) {
    vFloat q = horner(x * x, 3.85170242e-5f, 0.00114629243f, 0.0148073807f, 0.113269776f, 0.500197947f, 1.0f);
    vFloat inverse = recip_in_range(q);
    vFloat p = horner(x * x, 2.09132349e-6f, 0.00028489629f, 0.00368493819f, 0.0525091402f, 0.188286945f,
                      1.12837923f);
    return saturate(x, 3.875f, refined_quotient(mul(p, x), q, inverse));
}

// gelu(x) = relu(x) - |x| * tail(|x|). The logarithm of the normal tail is fitted up to 6.

sfpi_inline vFloat gelu_coarse(vFloat x) {
    vFloat distance = minimum(absolute(x), 16.0f);
    vFloat carried = horner(distance, -0.00042203904f / 256, 0.00673498772f / 256, -0.0510517806f / 256,
                            -0.460586905f / 256, -1.15073121f / 256, ZEROTH_POWER - 1.0f / 256);
    vFloat tail = exp2_of(maximum(carried, 1.0f));
    return -distance * tail + relu(x);
}

sfpi_inline vFloat gelu_fine(vFloat x) {
    vFloat distance = absolute(x);
    v_if(nearby(bits(distance) >= bits(6.0f))) { distance = 0.0f; }
    v_endif;
    vFloat slope = horner(distance, 2.61900141e-7f, -5.2650671e-6f, 4.38956376e-5f, -0.000171885331f,
                          -3.43500797e-5f, 0.00484962948f, -0.0363699421f, -0.318301529f, -0.797885239f);
    vFloat both_tails = exp_in_range(mul(slope, distance));
    return mul(distance, -0.5f) * both_tails + relu(x);
}

// Sine and cosine, for |x| up to 1e5.

// (-1)^k * sin(x - turns * pi), where k is the integer in the low bits of `rounded`.
template <bool Fine>
sfpi_inline vFloat reduced_sine(vFloat x, vFloat rounded, vFloat turns) {
    vFloat r = turns * -3.140625f + x;  // pi in three parts, the first two products being exact
    r = turns * -9.675025939941406e-4f + r;
    r = turns * -1.50995799e-7f + r;
    r = as<vFloat>(bits(r) ^ (bits(rounded) << 31));
    vFloat square = r * r;
    vFloat series;
    if constexpr (Fine) {
        series = horner(square, 2.598e-6f, -0.000198058697f, 0.00833301619f, -0.166666582f);
    } else {
        series = horner(square, -0.000184808174f, 0.00831234455f, -0.166657224f);
    }
    return mul(series, square) * r + r;
}

constexpr float INVERSE_PI = 0.318309886f;

template <bool Fine>
sfpi_inline vFloat sin(vFloat x) {
    vFloat rounded = x * INVERSE_PI + ROUNDER;
    return reduced_sine<Fine>(x, rounded, rounded + -ROUNDER);
}

template <bool Fine>
sfpi_inline vFloat cos(vFloat x) {
    vFloat rounded = (x * INVERSE_PI + 0.5f) + ROUNDER;
    return reduced_sine<Fine>(x, rounded, (rounded + -ROUNDER) + -0.5f);
}

sfpi_inline vFloat sin_coarse(vFloat x) { return sin<false>(x); }

sfpi_inline vFloat sin_fine(vFloat x) { return sin<true>(x); }

sfpi_inline vFloat cos_coarse(vFloat x) { return cos<false>(x); }

sfpi_inline vFloat cos_fine(vFloat x) { return cos<true>(x); }

}  // namespace tk
