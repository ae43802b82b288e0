"""Reports and records as self-contained web pages."""

import math

_WIDTH, _HEIGHT = 200, 80  # of a chart's plotting area


def render(template: str, **values: object) -> str:
    import jinja2  # Workers are spared this import.

    loader = jinja2.PackageLoader("properties", "pages")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(template).render(**values, points=_points)


def _points(values: list[float]) -> list[tuple[float, float]]:
    """Return chart coordinates of the finite values, scaled to fill the plotting area."""
    finite = {at: value for at, value in enumerate(values) if math.isfinite(value)}
    high, low = max(finite.values(), default=0), min(finite.values(), default=0)
    step, spread = _WIDTH / max(len(values) - 1, 1), high - low or 1
    return [
        (round(at * step, 1), round((high - v) / spread * _HEIGHT, 1)) for at, v in finite.items()
    ]
