"""A training's curves, as HTML with inline SVG."""

import html
import math
from collections.abc import Mapping, Sequence

Points = list[tuple[int, float]]

_WIDTH, _HEIGHT = 380, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 366, 30, 184  # Of the plot itself.
_COLOURS = {"eval_loss": "#e8710a"}
_COLOUR = "#3b82d6"
_CHARTS = (("loss", "eval_loss"), ("learning_rate",), ("gradient_norm",))
_MOST_DOTS = 40


def to_html(title: str, history: Sequence[Mapping[str, float]]) -> str:
    charts = []
    for keys in _CHARTS:
        curves = {key: _points(history, key) for key in keys}
        if drawn := {key: points for key, points in curves.items() if points}:
            charts.append(_chart(drawn))
    return f"<div><div>{html.escape(title)}</div>{''.join(charts)}</div>"


def _points(history: Sequence[Mapping[str, float]], key: str) -> Points:
    """Of a long run, only the lowest and highest of each pixel's steps."""
    points = [
        (int(record["step"]), record[key])
        for record in history
        if math.isfinite(record.get(key, math.nan))
    ]
    size = len(points) // (_RIGHT - _LEFT)
    if size < 2:
        return points
    kept = {points[0], points[-1]}
    for start in range(0, len(points), size):
        part = sorted(points[start : start + size], key=lambda point: point[1])
        kept |= {part[0], part[-1]}
    return sorted(kept)


def _ticks(low: float, high: float, least: float = 0) -> list[float]:
    """Round numbers at even distances, which enclose both."""
    rough = max((high - low) / 4, least) or abs(high) or 1
    rough = max(rough, abs(high) / 1e4)  # Labels have five digits.
    unit = 10.0 ** math.floor(math.log10(max(rough, 1e-300)))
    gap = next(unit * k for k in (1, 2, 5, 10, 20) if unit * k >= rough * 0.999)
    first, last = math.floor(low / gap + 1e-9), math.ceil(high / gap - 1e-9)
    if first >= last:
        first, last = max(last - 1, 0) if low >= 0 else last - 1, last + 1
    return [index * gap for index in range(first, last + 1)]


def _text(
    x: float, y: float, text: str, anchor: str, fill: str = "currentColor"
) -> str:
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{fill}">'
        f"{text}</text>"
    )


def _chart(curves: Mapping[str, Points]) -> str:
    steps, values = zip(*(p for points in curves.values() for p in points), strict=True)
    across, up = _ticks(min(steps), max(steps), 1), _ticks(min(values), max(values))

    def x_of(step: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (step - across[0]) / (across[-1] - across[0])

    def y_of(value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (value - up[0]) / (up[-1] - up[0])

    parts = [_text((_LEFT + _RIGHT) / 2, _HEIGHT - 5, "step", "middle")]
    parts += [
        _text(x_of(tick), _BOTTOM + 16, f"{tick:.0f}", "middle") for tick in across
    ]
    for tick in up:
        line = f"M{_LEFT} {y_of(tick):.1f}H{_RIGHT}"
        parts.append(f'<path d="{line}" stroke="currentColor" opacity="0.15"/>')
        parts.append(_text(_LEFT - 6, y_of(tick) + 4, f"{tick:.5g}", "end"))
    labels = []
    for index, (key, points) in enumerate(curves.items()):
        colour = _COLOURS.get(key, _COLOUR)
        labels.append(f"{key.replace('_', ' ')} {points[-1][1]:.4g}")
        parts.append(_text(_LEFT + 130 * index, 16, labels[-1], "start", colour))
        places = [(f"{x_of(step):.1f}", f"{y_of(value):.1f}") for step, value in points]
        parts.append(
            f'<polyline points="{" ".join(map(",".join, places))}" fill="none" '
            f'stroke="{colour}" stroke-width="1.5" stroke-linejoin="round"/>'
        )
        for x, y in places if len(places) <= _MOST_DOTS else ():
            parts.append(f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}"/>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" font-size="11" '
        f'role="img" aria-label="{", ".join(labels)}">{"".join(parts)}</svg>'
    )
