"""The kinds of formula in losses.h, by name."""

import numpy as np

from fastimpl.formulas.formula import Formula


cdef extern from *:
    """
    #define LS_NAME(name) #name " "
    #define LS_LINK_NAMES LS_LINKS(LS_NAME)
    #define LS_LOSS_NAMES LS_LOSSES(LS_NAME)
    #define LS_TERM_NAMES LS_STATISTICS(LS_NAME) LS_METRICS(LS_NAME)
    """
    const char* LS_LINK_NAMES
    const char* LS_LOSS_NAMES
    const char* LS_TERM_NAMES


cdef dict _kinds(bytes names):
    return {name: kind for kind, name in enumerate(names.decode().split())}


LINKS = _kinds(LS_LINK_NAMES)
LOSSES = _kinds(LS_LOSS_NAMES)
TERMS = _kinds(LS_TERM_NAMES)
GRADIENT_TERMS = (TERMS["grad"], TERMS["hess"])  # These read the gradients, not the margins.


cdef _formula(kind, n_outputs, a, b):
    arguments = np.empty(2 * n_outputs)
    arguments[::2] = a
    arguments[1::2] = b
    return Formula(kind, arguments)


def loss(name, n_outputs, a=0.0, b=0.0):
    """Return a loss for `Scores.compute_gradients`. `a` and `b` are numbers, or one per output."""
    return _formula(LOSSES[name], n_outputs, a, b)


def terms(name, n_outputs, a=0.0, link="identity"):
    """Return a statistic of the margins, or a metric of their link, for `Scores.totals`."""
    return _formula(TERMS[name] + 256 * LINKS[link], n_outputs, a, 0.0)


def term_count(int kind, int n_outputs):
    """Return how many totals a formula has. The last is the rows' weight."""
    return ls_term_count(kind, n_outputs)
