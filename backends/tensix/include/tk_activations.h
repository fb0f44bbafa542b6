// Functions that saturate. dialects/functions.py has their errors, and says which of them lose a NaN.

#pragma once

#include "tk_powers.h"

namespace tk {

// Here 1 + exp(-x) is between 2^126 and 2^127, so that its reciprocal is exactly 0.
constexpr float SIGMOID_FLOOR = -87.5f;

// 1 + exp(-x), for x >= SIGMOID_FLOOR.
sfpi_inline vFloat sigmoid_divisor(vFloat x) {
    return exp2_of(smaller(x * scaled_log2_e() + -ZEROTH_POWER, -1.0f)) + 1.0f;
}

sfpi_inline vFloat sigmoid_coarse(vFloat x) {
    return recip_in_range<false>(sigmoid_divisor(larger(x, SIGMOID_FLOOR)));
}

sfpi_inline vFloat silu_coarse(vFloat x) {
    x = larger(x, SIGMOID_FLOOR);
    vFloat divisor = sigmoid_divisor(x);
    vFloat seed = recip_seed(divisor);
    vFloat near_one = divisor * seed;
    vFloat estimate = x * seed;
    return mul(recip_near_one(near_one), estimate);
}

sfpi_inline vFloat sigmoid_fine(vFloat x) {
    return recip_in_range<true>(exp_in_range(-smaller(larger(x, SIGMOID_FLOOR), -SIGMOID_FLOOR)) + 1.0f);
}

// Below 0 it is x * exp(x) / (1 + exp(x)), and exp(x) alone underflows sooner than that.
sfpi_inline vFloat silu_fine(vFloat x) {
    vFloat below = larger(sfpi::setsgn(x, 1), -104.0f);
    auto [fraction, exponent] = exp_unscaled(below);
    v_if(bits(x) < 0) { x = scaled(mul(fraction, below), exponent); }
    v_endif;
    return mul(x, recip_in_range<true>(scaled(fraction, exponent) + 1.0f));
}

// tanh and erf, as x * P(x^2) / Q(x^2) up to a limit where they have all but reached 1.

sfpi_inline vFloat saturate(vFloat x, float limit, vFloat ratio) {
    vFloat magnitude = smaller(absolute(ratio), 1.0f);
    v_if(nearby(bits(absolute(x)) >= bits(limit))) { magnitude = 1.0f; }
    v_endif;
    return copysgn(magnitude, x);
}

// a / b, given a coarse 1 / b.
sfpi_inline vFloat refined_quotient(vFloat a, vFloat b, vFloat inverse) {
    vFloat estimate = mul(a, inverse);
    return (-b * estimate + a) * inverse + estimate;
}

sfpi_inline vFloat tanh_coarse(vFloat x) {
    vFloat square = x * x;
    vFloat p = horner(square, 0.000677900098f, 0.10273581f, 1.0f) * x;
    vFloat q = horner(square, 0.0129038421f, 0.435847849f, 1.0f);
    return saturate(x, 5.0f, recip_in_range<false>(q) * p);
}

sfpi_inline vFloat tanh_fine(vFloat x) {
    vFloat q = horner(x * x, 7.80472362e-7f, 0.000329103728f, 0.0258902032f, 0.46717301f, 1.0f);
    vFloat inverse = recip_in_range<false>(q);
    vFloat p = horner(x * x, 1.34198075e-8f, 2.06612513e-5f, 0.00349899544f, 0.133839801f, 1.0f);
    return saturate(x, 9.0f, refined_quotient(mul(p, x), q, inverse));
}

sfpi_inline vFloat erf_coarse(vFloat x) {
    vFloat square = x * x;
    vFloat p = horner(square, 0.0293842517f, 0.173671097f, 1.12837923f) * x;
    vFloat q = horner(square, 0.00352929044f, 0.0896833241f, 0.486809939f, 1.0f);
    return saturate(x, 2.875f, recip_in_range<false>(q) * p);
}

sfpi_inline vFloat erf_fine(vFloat x) {
    vFloat q = horner(x * x, 3.85170242e-5f, 0.00114629243f, 0.0148073807f, 0.113269776f, 0.500197947f, 1.0f);
    vFloat inverse = recip_in_range<false>(q);
    vFloat p = horner(x * x, 2.09132349e-6f, 0.00028489629f, 0.00368493819f, 0.0525091402f, 0.188286945f,
                      1.12837923f);
    return saturate(x, 3.875f, refined_quotient(mul(p, x), q, inverse));
}

// gelu(x) = relu(x) - |x| * tail(|x|), where the normal distribution's tail underflows soon after 13.

sfpi_inline vFloat gelu_coarse(vFloat x) {
    vFloat distance = smaller(absolute(x), 14.0f);
    vFloat carried = horner(distance, 3.37064838e-8f / 256, -2.08054953e-6f / 256, 5.50963211e-5f / 256,
                            -0.000827881764f / 256, 0.00793412658f / 256, -0.0524935071f / 256,
                            -0.460115426f / 256, -1.15063329f / 256, ZEROTH_POWER - 1.0f / 256);
    vFloat tail = exp2_of(larger(carried, 1.0f));
    return -distance * tail + larger(x, 0.0f);
}

// The tail is exp(-x^2 / 2) times a polynomial in 1 / (1 + |x| / 4). The square is taken in two parts.
sfpi_inline vFloat gelu_fine(vFloat x) {
    vFloat distance = smaller(absolute(x), 14.0f);
    vFloat t = recip_in_range<true>(mad(distance, 0.25f, 1.0f));
    vFloat ratio = horner(t, 0.0165796566f, -0.0627921697f, 0.0516522889f, 0.0284360681f, 0.0127114878f,
                          0.086657179f, 0.0719992806f, 0.0955157582f, 0.0994925507f, 0.0997479039f);
    ratio = mul(mul(ratio, t), distance);
    vFloat head = leading<12>(distance);
    vFloat low = mul(mul(sub(head, distance), head + distance), 0.5f);
    auto [fraction, exponent] = exp_unscaled(mul(mul(head, -0.5f), head), low);
    vFloat lost = scaled(mul(fraction, ratio), exponent);
    return sub(larger(x, 0.0f), lost);
}

}  // namespace tk
