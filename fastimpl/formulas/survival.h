/* The accelerated failure time model, in which log(time) is the margin plus `scale` times noise.
 * See "Survival" in docs/objectives.md. It is a part of losses.h, and uses that file's helpers. */
#ifndef LS_SURVIVAL_H
#define LS_SURVIVAL_H
#include "scalar.h"

#define LS_NOISES(X) X(normal) X(logistic) X(extreme)

/* A negative log-likelihood, and its derivatives as the margin rises by one `scale`. */
typedef struct {
    double loss, grad, hess;
} Fit;

LS_FN Fit ls_fit(double loss, double grad, double hess) {
    Fit fit;
    fit.loss = loss;
    fit.grad = grad;
    fit.hess = hess;
    return fit;
}

LS_FN Fit ls_choose_fit(int condition, Fit a, Fit b) {
    return ls_fit(condition ? a.loss : b.loss, condition ? a.grad : b.grad,
                  condition ? a.hess : b.hess);
}

/* The floor keeps products clear of denormals, which are slow. */
LS_FN double ls_decay(double x) { return ls_exp(0.0 - ls_clip(x, 0.0, 200.0)); }

/* The normal tail beyond x >= 0, over the density at x. The polynomial interpolates at Chebyshev
 * points, and has a relative error below 1e-12. */
LS_FN double ls_mills_ratio(double x) {
    double inverse = 1.0 / (x + 5.0), t = (x - 5.0) * inverse;
    double p = 0.000000574811251;
    p = p * t - 0.000000555938652;
    p = p * t - 0.000006151893777;
    p = p * t + 0.000009546255912;
    p = p * t + 0.000041125305172;
    p = p * t - 0.000124362337888;
    p = p * t - 0.000148481797995;
    p = p * t + 0.001365668569292;
    p = p * t - 0.002000065088537;
    p = p * t - 0.007503226830984;
    p = p * t + 0.052125518623966;
    p = p * t - 0.173254742882388;
    p = p * t + 0.413644714578477;
    p = p * t - 0.785911074922767;
    p = p * t + 1.241547061598194;
    p = p * t - 1.667866595201919;
    p = p * t + 1.928081047153152;
    return p * inverse;
}

/* The fit of an interval, from each end's density over the interval's probability, and from the
 * rate at which the log density falls there. */
LS_FN Fit ls_fit_of_ends(double loss, double low, double high, double low_rate, double high_rate) {
    double grad = high - low;
    return ls_fit(loss, grad, grad * grad + (high_rate * high - low_rate * low));
}

/* Each kind of noise has a fit for its density at z, and one for its mass from `low` to `high`.
 * Masses are taken relative to a density, so that they do not vanish far out in a tail. A symmetric
 * noise first mirrors the interval, so that its lower end is the one nearer to 0. */

LS_FN Fit ls_point_normal(double z, double limit) {
    return ls_fit(0.5 * z * z + 0.9189385332046727, 0.0 - z, 1.0);
}

LS_FN Fit ls_mass_normal(double low, double high, double limit) {
    int mirror = low + high < 0.0;
    double a = mirror ? 0.0 - high : low, b = mirror ? 0.0 - low : high;
    a = a < -30.0 ? -30.0 : a;
    double tail = ls_mills_ratio(fabs(a)), fall = ls_decay(0.5 * (b - a) * (b + a));
    tail = a < 0.0 ? 2.5066282746310002 * ls_exp(0.5 * a * a) - tail : tail;
    double mass = tail - fall * ls_mills_ratio(b), inverse = 1.0 / mass;
    double loss = ls_point_normal(a, limit).loss - ls_ln(mass);
    Fit fit = ls_fit_of_ends(loss, inverse, fall * inverse, a, b);
    return ls_fit(fit.loss, mirror ? 0.0 - fit.grad : fit.grad, fit.hess);
}

LS_FN Fit ls_point_logistic(double z, double limit) {
    double e = ls_decay(fabs(z)), p = 1.0 / (1.0 + e), rate = (1.0 - e) * p;
    return ls_fit(fabs(z) + 2.0 * ls_ln(1.0 + e), z < 0.0 ? rate : 0.0 - rate, 2.0 * e * p * p);
}

/* The mass is sigmoid(high) * sigmoid(-low) * (1 - exp(low - high)). */
LS_FN Fit ls_mass_logistic(double low, double high, double limit) {
    double p = 1.0 / (1.0 + ls_exp(ls_clip(0.0 - low, -200.0, 200.0)));
    double q = 1.0 / (1.0 + ls_exp(ls_clip(high, -200.0, 200.0)));
    double loss = ls_softplus(low) + ls_softplus(0.0 - high) - ls_ln(1.0 - ls_decay(high - low));
    return ls_fit(loss, q - p, p * (1.0 - p) + q * (1.0 - q));
}

/* The extreme noise's loss grows as exp(z), so z counts for at most `limit`. */
LS_FN Fit ls_point_extreme(double z, double limit) {
    double top = z > limit ? limit : z, w = ls_exp(top < -200.0 ? -200.0 : top);
    return ls_fit(w - top, 1.0 - w, w);
}

LS_FN Fit ls_mass_extreme(double low, double high, double limit) {
    double excess = low > limit ? low - limit : 0.0, deficit = high < -100.0 ? high + 100.0 : 0.0;
    double w = ls_exp(ls_clip(low - excess - deficit, -200.0, 200.0));
    double gap = ls_clip(ls_exp(high - excess - deficit) - w, 0.0, 200.0), fall = ls_decay(gap);
    double share = gap < 1e-5 ? gap * (1.0 - 0.5 * gap) : 1.0 - fall, inverse = 1.0 / share;
    double loss = w - ls_ln(share) - deficit;
    return ls_fit_of_ends(loss, w * inverse, (w + gap) * fall * inverse, w - 1.0, w + gap - 1.0);
}

/* An open end is far beyond every closed one. An interval too narrow for its ends to be subtracted
 * is taken as its width times the density in its middle. */
#define LS_DEFINE_AFT(noise) \
    LS_FN Fit ls_aft_##noise(double m, double lower, double upper, double scale, double limit) { \
        double log_upper = ls_ln(ls_clip(upper, 0.0, 1e300)); \
        double low = ls_clip((ls_ln(ls_at_least(lower, 0.0)) - m) / scale, -1e6, 1e6); \
        double high = ls_clip((log_upper - m) / scale, -1e6, 1e6); \
        low = lower > 0.0 ? low : -1e9; \
        high = upper > LS_FLOAT_MAX ? 1e9 : high; \
        Fit point = ls_point_##noise(0.5 * (low + high), limit); \
        point.loss += lower == upper ? ls_ln(scale) + log_upper : 0.0 - ls_ln(high - low); \
        return ls_choose_fit(high - low < 1e-5, point, ls_mass_##noise(low, high, limit)); \
    }
LS_NOISES(LS_DEFINE_AFT)

#endif
