/* Predictions, gradients and summed terms of every objective and metric: see docs/objectives.md.
 *
 * The entry points, ls_predict, ls_gradients and ls_terms, work on a tile of consecutive rows. A
 * GPU defines LS_TILE as 1 and gives each row a thread. On a CPU the loop over a tile's rows is
 * innermost and free of any choice of kind, so it vectorises. */
#ifndef LS_LOSSES_H
#define LS_LOSSES_H
#include "scalar.h"

#ifndef LS_TILE
#define LS_TILE 256
#endif

/* Pointers are to the tile's first row. Output k is k strides further on. */
typedef struct {
    LS_GLOBAL const float *margin, *label;
    LS_GLOBAL float *grad, *hess, *prediction;
    LS_GLOBAL const double *arguments; /* two for each output */
    i64 stride, label_stride, prediction_stride;
    int n_outputs, n_rows;
} Tile;

typedef struct {
    double grad, hess;
} Slope;

/* A kind is a place in one of these lists. A name in a CELL list is that of a function below, of
 * one output's margin or prediction, its label and its two arguments. */
#define LS_AFT(X) X(aft_normal) X(aft_logistic) X(aft_extreme)
#define LS_CELL_LINKS(X) X(identity) X(sigmoid) X(exp) X(step)
#define LS_LINKS(X) LS_CELL_LINKS(X) X(softmax) X(sort) X(stack)
#define LS_CELL_LOSSES(X) \
    X(squared) X(logistic) X(gamma) X(poisson) X(tweedie) X(squared_log) X(huber) X(hinge) \
    X(absolute) X(quantile) X(asymmetric)
#define LS_LOSSES(X) LS_CELL_LOSSES(X) X(softmax) X(expectile) LS_AFT(X)
/* A metric has one term for a row, and a statistic one for each output. */
#define LS_CELL_METRICS(X) \
    X(squared) X(squared_log) X(absolute) X(relative) X(huber) X(logloss) X(error) X(poisson) \
    X(gamma) X(gamma_deviance) X(tweedie) X(quantile) X(expectile)
#define LS_METRICS(X) LS_CELL_METRICS(X) X(mlogloss) X(merror) LS_AFT(X) X(inside)
#define LS_CELL_STATISTICS(X) \
    X(label) X(label_is) X(label_at_most) X(label_distance) X(label_square_distance) \
    X(label_log) X(label_is_fraction) X(root_residual)
#define LS_STATISTICS(X) LS_CELL_STATISTICS(X) X(grad) X(hess)

#define LS_LINK_KIND(name) LS_LINK_##name,
#define LS_LOSS_KIND(name) LS_LOSS_##name,
#define LS_METRIC_KIND(name) LS_METRIC_##name,
#define LS_STATISTIC_KIND(name) LS_STATISTIC_##name,
enum { LS_LINKS(LS_LINK_KIND) LS_N_LINKS };
enum { LS_LOSSES(LS_LOSS_KIND) LS_N_LOSSES };
enum { LS_STATISTICS(LS_STATISTIC_KIND) LS_METRICS(LS_METRIC_KIND) LS_N_TERMS };

#define LS_EACH_OUTPUT LS_IN_ORDER for (int k = 0; k < t.n_outputs; k++)
#define LS_EACH_ROW for (int i = 0; i < t.n_rows; i++)
#define LS_MARGIN t.margin[k * t.stride + i]
#define LS_LABEL t.label[k * t.label_stride + i]
#define LS_PREDICTION t.prediction[k * t.prediction_stride + i]
#define LS_GRAD t.grad[k * t.stride + i]
#define LS_HESS t.hess[k * t.stride + i]
#define LS_ARGUMENTS double a = t.arguments[2 * k], b = t.arguments[2 * k + 1]

/* NaN passes through. */
LS_FN double ls_at_least(double x, double lower) { return x < lower ? lower : x; }

/* Safe for any x, and NaN unless x is finite. */
LS_FN double ls_ln(double x) { return ls_log(ls_clip(x, 1e-300, 1e300)) + (x - x); }

LS_FN double ls_floored_ln(double x) { return ls_ln(ls_at_least(x, 1e-16)); }

LS_FN double ls_softplus(double x) {
    return ls_at_least(x, 0.0) + ls_ln(1.0 + ls_exp(0.0 - fabs(x)));
}

/* log(y!), by Stirling's series at y + 8. */
LS_FN double ls_log_factorial(double y) {
    double z = y + 8.0, r = 1.0 / (z * z);
    double series = (1.0 / 12 - r * (1.0 / 360 - r * (1.0 / 1260 - r * (1.0 / 1680)))) / z;
    double rising = (y + 1.0) * (y + 2.0) * (y + 3.0) * (y + 4.0)
                  * (y + 5.0) * (y + 6.0) * (y + 7.0);
    return (z - 0.5) * ls_ln(z) - z + 0.9189385332046727 + series - ls_ln(rising);
}

#include "survival.h"

/* Under these formulas a row has one output and two labels, which are the bounds of its time. */
#define LS_BOUNDED t.margin[i], t.label[i], t.label[t.label_stride + i]

/* Links: from margins to predictions. */

LS_FN double ls_link_identity(double m) { return m; }
LS_FN double ls_link_sigmoid(double m) { return 1.0 / (1.0 + ls_exp(0.0 - m)); }
LS_FN double ls_link_exp(double m) { return ls_clip(ls_exp(m), 0.0, LS_FLOAT_MAX); }
LS_FN double ls_link_step(double m) { return m > 0.0 ? 1.0 : 0.0; }

LS_FN void ls_link_softmax(Tile t) {
    float top[LS_TILE];
    double total[LS_TILE];
    LS_EACH_ROW { top[i] = t.margin[i]; total[i] = 0.0; }
    LS_EACH_OUTPUT LS_EACH_ROW top[i] = LS_MARGIN > top[i] ? LS_MARGIN : top[i];
    LS_EACH_OUTPUT LS_EACH_ROW {
        float power = (float)ls_exp((double)LS_MARGIN - (double)top[i]);
        LS_PREDICTION = power;
        total[i] += (double)power;
    }
    LS_EACH_ROW total[i] = 1.0 / total[i];
    LS_EACH_OUTPUT LS_EACH_ROW LS_PREDICTION = (float)((double)LS_PREDICTION * total[i]);
}

/* An insertion sort in which every row makes the same comparisons. */
LS_FN void ls_link_sort(Tile t) {
    LS_EACH_OUTPUT LS_EACH_ROW LS_PREDICTION = LS_MARGIN;
    for (int last = 1; last < t.n_outputs; last++)
        for (int k = last; k > 0; k--) {
            LS_GLOBAL float *before = t.prediction + (k - 1) * t.prediction_stride;
            LS_EACH_ROW {
                float first = before[i], second = LS_PREDICTION;
                before[i] = first > second ? second : first;
                LS_PREDICTION = first > second ? first : second;
            }
        }
}

/* Each output after the first is a positive step up from the one before. */
LS_FN void ls_link_stack(Tile t) {
    double level[LS_TILE];
    LS_EACH_ROW { level[i] = t.margin[i]; t.prediction[i] = t.margin[i]; }
    for (int k = 1; k < t.n_outputs; k++) LS_EACH_ROW {
        level[i] += 1e-6 + ls_softplus(LS_MARGIN);
        LS_PREDICTION = ls_saturate(level[i]);
    }
}

#define LS_LINK_CASE(name) \
    case LS_LINK_##name: \
        LS_EACH_OUTPUT LS_EACH_ROW LS_PREDICTION = (float)ls_link_##name(LS_MARGIN); \
        break;

LS_FN void ls_predict(int link, Tile t) {
    switch (link) {
        LS_CELL_LINKS(LS_LINK_CASE)
        case LS_LINK_softmax: ls_link_softmax(t); break;
        case LS_LINK_sort: ls_link_sort(t); break;
        case LS_LINK_stack: ls_link_stack(t); break;
    }
}

/* Losses: the gradient and Hessian at margin m, for label y. */

#define LS_LOSS(name) LS_FN Slope ls_loss_##name(double m, double y, double a, double b)

LS_FN Slope ls_slope(double grad, double hess) {
    Slope slope;
    slope.grad = grad;
    slope.hess = hess;
    return slope;
}

LS_FN Slope ls_favour_positive(double grad, double hess, double y, double scale_pos_weight) {
    double factor = y == 1.0 ? scale_pos_weight : 1.0;
    return ls_slope(grad * factor, hess * factor);
}

LS_LOSS(squared) { return ls_favour_positive(m - y, 1.0, y, a); }

LS_LOSS(logistic) {
    double p = ls_link_sigmoid(m);
    return ls_favour_positive(p - y, ls_at_least(p * (1.0 - p), 1e-16), y, a);
}

LS_LOSS(gamma) {
    double ratio = y * ls_exp(0.0 - m);
    return ls_favour_positive(1.0 - ratio, ratio, y, a);
}

/* a = exp(max_delta_step) */
LS_LOSS(poisson) {
    double mean = ls_exp(m);
    return ls_slope(mean - y, mean * a);
}

/* a = the variance power */
LS_LOSS(tweedie) {
    double falling = y * ls_exp((1.0 - a) * m), rising = ls_exp((2.0 - a) * m);
    return ls_slope(rising - falling, (2.0 - a) * rising + (a - 1.0) * falling);
}

/* The true Hessian, (1 - error) / shifted^2, vanishes above the label, and its steps leave the
 * domain. With this one, a row's own step stops short of its label. Far below the label, and so
 * outside the domain too, the loss goes on as a parabola. */
LS_LOSS(squared_log) {
    double shifted = ls_at_least(m + 1.0, (y + 1.0) * (1.0 / 1024));
    double error = ls_ln(shifted / (y + 1.0)), hess = (1.0 + fabs(error)) / (shifted * shifted);
    return ls_slope(error / shifted + hess * (m + 1.0 - shifted), hess);
}

/* a = the slope. The true Hessian vanishes far from the label, where Newton's steps diverge. Half
 * that of the parabola that touches the loss from above is the least that cannot raise the loss.
 * b = the largest Hessian. */
LS_LOSS(huber) {
    double r = m - y, c = a / sqrt(a * a + r * r);
    return ls_slope(r * c, ls_clip(c * ls_at_least(c * c, 0.5), 0.0, b));
}

LS_LOSS(hinge) {
    double sign = y * 2.0 - 1.0;
    int inside = m * sign < 1.0;
    return ls_slope(inside ? 0.0 - sign : 0.0, inside ? 1.0 : 1.1754943508222875e-38);
}

/* a = the residuals' scale, which is 0 at a perfect fit. */
LS_LOSS(absolute) {
    double r = m - y, norm = sqrt(a * a + r * r), curvature = norm > 0.0 ? a / norm : 1.0;
    return ls_slope(r * curvature, curvature);
}

/* a = the residuals' scale, b = the quantile */
LS_LOSS(quantile) {
    double x = (m - y) / (0.04 * a), size = fabs(x), decay = ls_exp(-2.0 * size);
    double ratio = size < 1e-4 ? 1.0 : (1.0 - decay) / ((1.0 + decay) * size);
    double grad = 0.5 * a * (ratio * x + (1.0 - 2.0 * b)), hess = 12.5 * ls_at_least(ratio, 3e-4);
    return ls_slope(a == 0.0 ? 0.0 : grad, a == 0.0 ? 0.0 : hess);
}

/* a = the expectile */
LS_LOSS(asymmetric) {
    double side = m >= y ? 1.0 - a : a;
    return ls_slope(side * (m - y), side);
}

/* The next two find the predictions where the gradients go. */

LS_FN void ls_loss_softmax(Tile t) {
    ls_link_softmax(t);
    LS_EACH_OUTPUT LS_EACH_ROW {
        double p = LS_GRAD;
        LS_GRAD = (float)(p - (t.label[i] == (float)k ? 1.0 : 0.0));
        LS_HESS = (float)ls_at_least(2.0 * p * (1.0 - p), 1e-16);
    }
}

/* A margin moves its own expectile and all those above it. */
LS_FN void ls_loss_expectile(Tile t) {
    double grad[LS_TILE], hess[LS_TILE];
    ls_link_stack(t);
    LS_EACH_ROW grad[i] = hess[i] = 0.0;
    LS_IN_ORDER for (int k = t.n_outputs - 1; k >= 0; k--) {
        LS_ARGUMENTS;
        LS_EACH_ROW {
            Slope slope = ls_loss_asymmetric(LS_GRAD, t.label[i], a, b);
            double reach = k == 0 ? 1.0 : ls_link_sigmoid(LS_MARGIN);
            grad[i] += slope.grad;
            hess[i] += slope.hess;
            LS_GRAD = ls_saturate(reach * grad[i]);
            LS_HESS = ls_saturate(reach * reach * hess[i]);
        }
    }
}

#define LS_LOSS_CASE(name) \
    case LS_LOSS_##name: \
        LS_EACH_OUTPUT { \
            LS_ARGUMENTS; \
            LS_EACH_ROW { \
                Slope slope = ls_loss_##name(LS_MARGIN, LS_LABEL, a, b); \
                LS_GRAD = ls_saturate(slope.grad); \
                LS_HESS = ls_saturate(slope.hess); \
            } \
        } \
        break;

/* The argument is the noise's scale. Except under normal noise, the true Hessian vanishes in a
 * tail, so it is raised to keep a step within four scales. */
#define LS_AFT_LOSS_CASE(noise) \
    case LS_LOSS_aft_##noise: { \
        double scale = t.arguments[0], least = kind == LS_LOSS_aft_normal ? 0.0 : 0.25; \
        LS_EACH_ROW { \
            Fit fit = ls_aft_##noise(LS_BOUNDED, scale, 10.0); \
            double hess = ls_at_least(ls_at_least(fit.hess, least * fabs(fit.grad)), 1e-16); \
            t.grad[i] = ls_saturate(fit.grad * (1.0 / scale)); \
            t.hess[i] = ls_saturate(hess * (1.0 / (scale * scale))); \
        } \
        break; \
    }

/* Write the unweighted gradients and Hessians. */
LS_FN void ls_gradients(int kind, Tile t) {
    t.prediction = t.grad;
    t.prediction_stride = t.stride;
    switch (kind) {
        LS_CELL_LOSSES(LS_LOSS_CASE)
        LS_NOISES(LS_AFT_LOSS_CASE)
        case LS_LOSS_softmax: ls_loss_softmax(t); break;
        case LS_LOSS_expectile: ls_loss_expectile(t); break;
    }
}

/* Metrics of prediction p, and statistics of margin m. */

#define LS_METRIC(name) LS_FN double ls_metric_##name(double p, double y, double a, double b)
#define LS_STATISTIC(name) LS_FN double ls_statistic_##name(double m, double y, double a, double b)

LS_METRIC(squared) { return (p - y) * (p - y); }
LS_METRIC(absolute) { return fabs(p - y); }
LS_METRIC(relative) { return fabs((p - y) / y); }
LS_METRIC(error) { return p > a ? 1.0 - y : y; }
LS_METRIC(quantile) { return (p > y ? 1.0 - a : a) * fabs(p - y); }
LS_METRIC(expectile) { return (p > y ? 1.0 - a : a) * ((p - y) * (p - y)); }

LS_METRIC(squared_log) {
    double error = ls_ln(ls_at_least(p + 1.0, 1e-6) / (y + 1.0));
    return error * error;
}

/* a^2 (sqrt(1 + r^2 / a^2) - 1), in a form that does not cancel. */
LS_METRIC(huber) {
    double square = (p - y) * (p - y);
    return a * square / (sqrt(a * a + square) + a);
}

LS_METRIC(logloss) {
    return 0.0 - (y * ls_floored_ln(p) + (1.0 - y) * ls_floored_ln(1.0 - p));
}

LS_METRIC(poisson) {
    p = ls_at_least(p, 1e-16);
    return ls_log_factorial(y) + p - y * ls_ln(p);
}

LS_METRIC(gamma) {
    p = ls_at_least(p, 1e-6);
    return y / p + ls_ln(p);
}

LS_METRIC(gamma_deviance) {
    double ratio = (y + 1e-6) / (ls_at_least(p, 0.0) + 1e-6);
    return 2.0 * (ratio - 1.0 - ls_ln(ratio));
}

LS_METRIC(tweedie) {
    double m = ls_floored_ln(p);
    double falling = a == 1.0 ? m : ls_exp((1.0 - a) * m) / (1.0 - a);
    return ls_exp((2.0 - a) * m) / (2.0 - a) - y * falling;
}

LS_FN void ls_metric_mlogloss(Tile t, double *terms) {
    LS_EACH_OUTPUT LS_EACH_ROW terms[i] += t.label[i] == (float)k ? (double)LS_MARGIN : 0.0;
    LS_EACH_ROW terms[i] = 0.0 - ls_floored_ln(terms[i]);
}

LS_FN void ls_metric_merror(Tile t, double *terms) {
    float top[LS_TILE], chosen[LS_TILE];
    LS_EACH_ROW { top[i] = t.margin[i]; chosen[i] = 0.0f; }
    LS_EACH_OUTPUT LS_EACH_ROW {
        chosen[i] = LS_MARGIN > top[i] ? (float)k : chosen[i];
        top[i] = LS_MARGIN > top[i] ? LS_MARGIN : top[i];
    }
    LS_EACH_ROW terms[i] = chosen[i] == t.label[i] ? 0.0 : 1.0;
}

LS_STATISTIC(label) { return y; }
LS_STATISTIC(label_is) { return y == a ? 1.0 : 0.0; }
LS_STATISTIC(label_at_most) { return y <= a ? 1.0 : 0.0; }
LS_STATISTIC(label_distance) { return fabs(y - a); }
LS_STATISTIC(label_square_distance) { return (y - a) * (y - a); }
LS_STATISTIC(label_log) { return ls_ln(y + 1.0); }
LS_STATISTIC(label_is_fraction) { return y == rint(y) ? 0.0 : 1.0; }
/* a = the most that a residual counts for */
LS_STATISTIC(root_residual) { return sqrt(ls_clip(fabs(m - y), 0.0, a)); }

#define LS_METRIC_CASE(name) \
    case LS_METRIC_##name: \
        LS_EACH_OUTPUT { \
            LS_ARGUMENTS; \
            LS_EACH_ROW terms[i] += ls_metric_##name(LS_MARGIN, LS_LABEL, a, b); \
        } \
        break;

LS_FN double ls_metric_inside(double m, double lower, double upper) {
    double time = (float)ls_link_exp(m);
    return time >= lower && time <= upper ? 1.0 : 0.0;
}

#define LS_AFT_METRIC_CASE(noise) \
    case LS_METRIC_aft_##noise: { \
        double scale = t.arguments[0]; \
        LS_EACH_ROW terms[i] = ls_aft_##noise(LS_BOUNDED, scale, 80.0).loss; \
        break; \
    }

#define LS_STATISTIC_CASE(name) \
    case LS_STATISTIC_##name: { \
        LS_ARGUMENTS; \
        LS_EACH_ROW terms[i] = ls_statistic_##name(LS_MARGIN, LS_LABEL, a, b); \
        break; \
    }

/* The kind of a formula of terms is its metric or statistic, plus 256 times a metric's link.
 * The last term is always 1, so that its total is the rows' weight. */
LS_FN int ls_term_count(int kind, int n_outputs) {
    return ((kind & 255) <= LS_STATISTIC_hess ? n_outputs : 1) + 1;
}

/* Write each row's unweighted term number k. */
LS_FN void ls_terms(int kind, Tile t, int k, double *terms) {
    if (k == ls_term_count(kind, t.n_outputs) - 1) {
        LS_EACH_ROW terms[i] = 1.0;
        return;
    }
    if (kind >> 8 != LS_LINK_identity) { /* from here on, the margins are the predictions */
        ls_predict(kind >> 8, t);
        t.margin = t.prediction;
        t.stride = t.prediction_stride;
    }
    LS_EACH_ROW terms[i] = 0.0;
    switch (kind & 255) {
        LS_CELL_METRICS(LS_METRIC_CASE)
        LS_CELL_STATISTICS(LS_STATISTIC_CASE)
        LS_NOISES(LS_AFT_METRIC_CASE)
        case LS_METRIC_inside: LS_EACH_ROW terms[i] = ls_metric_inside(LS_BOUNDED); break;
        case LS_METRIC_mlogloss: ls_metric_mlogloss(t, terms); break;
        case LS_METRIC_merror: ls_metric_merror(t, terms); break;
        case LS_STATISTIC_grad: LS_EACH_ROW terms[i] = LS_GRAD; break;
        case LS_STATISTIC_hess: LS_EACH_ROW terms[i] = LS_HESS; break;
    }
}

/* A row of no weight counts for nothing, even if its term is infinite. */
LS_FN double ls_weigh(double term, double weight) { return weight == 0.0 ? 0.0 : term * weight; }

#endif
