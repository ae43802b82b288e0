"""The likelihoods of censored times. See "Survival" in docs/objectives.md.

A *fit* is a negative log-likelihood with its first two derivatives, in an array of three rows.
"""

import numpy as np

from refimpl.arithmetic import FLOAT32_MAX, exp, horner, ln, to_fixed_point
from refimpl.labels import Labels

# fmt: off
MILLS = [
    1.928081047153152, -1.667866595201919, 1.241547061598194, -0.785911074922767,
    0.413644714578477, -0.173254742882388, 0.052125518623966, -0.007503226830984,
    -0.002000065088537, 0.001365668569292, -0.000148481797995, -0.000124362337888,
    0.000041125305172, 0.000009546255912, -0.000006151893777, -0.000000555938652,
    0.000000574811251,
]
# fmt: on


def decay(x: np.ndarray) -> np.ndarray:
    return exp(-np.clip(x, 0, 200))


def softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + ln(1 + exp(-np.abs(x)))


def mills_ratio(x: np.ndarray) -> np.ndarray:
    """Return the normal tail beyond x >= 0, over the density at x."""
    inverse = 1 / (x + 5)
    return horner(MILLS, (x - 5) * inverse) * inverse


def from_ends(loss: np.ndarray, shares: tuple, rates: tuple) -> np.ndarray:
    """Return an interval's fit from each end's density over the mass, and its rate of fall."""
    grad = shares[1] - shares[0]
    return np.array([loss, grad, grad * grad + (rates[1] * shares[1] - rates[0] * shares[0])])


class Normal:
    def point(self, z: np.ndarray) -> np.ndarray:
        return np.array([0.5 * z * z + 0.9189385332046727, 0 - z, np.ones_like(z)])

    def mass(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        mirror = low + high < 0  # After mirroring, the lower end is the one nearer to 0.
        a, b = np.maximum(np.where(mirror, 0 - high, low), -30), np.where(mirror, 0 - low, high)
        tail, fall = mills_ratio(np.abs(a)), decay(0.5 * (b - a) * (b + a))
        tail = np.where(a < 0, 2.5066282746310002 * exp(0.5 * a * a) - tail, tail)
        mass = tail - fall * mills_ratio(b)  # This is in units of the density at a.
        fit = from_ends(self.point(a)[0] - ln(mass), (1 / mass, fall * (1 / mass)), (a, b))
        return np.array([fit[0], np.where(mirror, 0 - fit[1], fit[1]), fit[2]])


class Logistic:
    def point(self, z: np.ndarray) -> np.ndarray:
        e = decay(np.abs(z))
        p = 1 / (1 + e)
        grad = np.where(z < 0, (1 - e) * p, 0 - (1 - e) * p)
        return np.array([np.abs(z) + 2 * ln(1 + e), grad, 2 * e * p * p])

    def mass(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        below, above = (1 / (1 + exp(np.clip(z, -200, 200))) for z in (-low, high))
        loss = softplus(low) + softplus(-high) - ln(1 - decay(high - low))
        return np.array([loss, above - below, below * (1 - below) + above * (1 - above)])


class Extreme:
    """The extreme-value noise. Its loss grows as exp(z), so z counts for at most `limit`."""

    def __init__(self, limit: float) -> None:
        self.limit = limit

    def point(self, z: np.ndarray) -> np.ndarray:
        w = exp(np.clip(z, -200, self.limit))
        return np.array([w - np.minimum(z, self.limit), 1 - w, w])

    def mass(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        excess, deficit = np.maximum(low - self.limit, 0), np.minimum(high + 100, 0)
        w = exp(np.clip(low - excess - deficit, -200, 200))
        gap = np.clip(exp(high - excess - deficit) - w, 0, 200)
        share = np.where(gap < 1e-5, gap * (1 - 0.5 * gap), 1 - decay(gap))
        ends = w * (1 / share), (w + gap) * decay(gap) * (1 / share)
        return from_ends(w - ln(share) - deficit, ends, (w - 1, w + gap - 1))


def aft_fit(
    m: np.ndarray, bounds: np.ndarray, noise: str, scale: float, limit: float
) -> np.ndarray:
    """Return the fit of (rows, 1) margins to (rows, 2) bounds, with derivatives per `scale`."""
    law = Extreme(limit) if noise == "extreme" else Logistic() if noise == "logistic" else Normal()
    lower, upper = bounds[:, :1], bounds[:, 1:]
    with np.errstate(all="ignore"):
        logs = ln(np.maximum(lower, 0)), ln(np.minimum(upper, 1e300))
        low, high = (np.clip((end - m) / scale, -1e6, 1e6) for end in logs)
        low, high = np.where(lower > 0, low, -1e9), np.where(upper > FLOAT32_MAX, 1e9, high)
        point = law.point(0.5 * (low + high))
        point[0] += np.where(lower == upper, ln(np.array(scale)) + logs[1], -ln(high - low))
        return np.where(high - low < 1e-5, point, law.mass(low, high))


class RiskSets:
    """Cox's model at some margins. A row is at risk up to its time, which is its label's size."""

    def __init__(self, margins: np.ndarray, data: Labels) -> None:
        m, y = margins[:, 0].astype(np.float64), data.y[:, 0]
        self.logs = np.clip(m - m[data.weights > 0].max(initial=-FLOAT32_MAX), -300, 0)
        self.risks, self.events = data.weights * exp(self.logs), data.weights * (y > 0)
        self.times, self.time_of_row = np.unique(np.abs(y), return_inverse=True)
        self.at_risk = np.cumsum(self.by_time(self.risks)[::-1])[::-1]

    def by_time(self, values: np.ndarray) -> np.ndarray:
        """Add the values of each time in fixed point, so that the rows' order does not matter."""
        ties = (to_fixed_point(values[self.time_of_row == at]) for at in range(len(self.times)))
        return np.array([steps.sum() * unit for steps, unit in ties])

    def expected_events(self) -> np.ndarray:
        """Return each row's risk times Breslow's cumulative hazard at its time."""
        hazard = np.cumsum(self.by_time(self.events) / np.maximum(self.at_risk, 1e-250))
        return self.risks * hazard[self.time_of_row]
