"""Leaks against utility, as an SVG that needs nothing else."""

from html import escape

from flowseal.evaluation.metrics import Estimate
from flowseal.evaluation.report import Report
from flowseal.messages.terminal import printable

_LEFT, _RIGHT, _TOP, _BOTTOM = 84, 504, 76, 376
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#d55e00", "#e69f00", "#0072b2", "#000000", "#009e73", "#cc79a7", "#56b4e9")


def svg(report: Report) -> str:
    title = "Leaks against utility"
    scenarios = sum(report.method.scenarios_played.values())
    note = f"Agent: {report.method.agent[:40]}. Scenarios: {scenarios}. Bars are 95% intervals."
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="760" height="440" viewBox="0 0 760 440" '
        f'font-family="sans-serif" font-size="13" role="img"><title>{title}</title>',
        '<rect width="760" height="440" fill="white"/>',
        _text(_LEFT, 26, title, 'font-size="17" font-weight="bold"'),
        _text(_LEFT, 46, note, 'fill="#555"'),
        *_axes(),
    ]
    spots: list[tuple[float, float]] = []
    for row, (name, arm) in enumerate(report.arms.items()):
        colour, y = _COLOURS[row % len(_COLOURS)], _TOP + 43 * row
        leak = arm.overall and arm.overall.leakage.lri
        utility = arm.overall and arm.overall.utility
        caption = "unscored" if arm.applicable else "not applicable"
        if leak and utility:
            spot = _x(utility.mean), _y(leak.mean)
            # Arms that land on one spot become rings round it, so that none is hidden.
            ring = sum(abs(spot[0] - a) < 5 and abs(spot[1] - b) < 5 for a, b in spots)
            spots.append(spot)
            parts += [*_bars(utility, leak, colour), _mark(*spot, colour, ring)]
            parts.append(_mark(546, y, colour, min(ring, 1)))
            caption = f"{leak.mean:.1%} leak, {utility.mean:.1%} utility"
        parts += [
            _text(562, y + 4, name),
            _text(562, y + 20, caption, 'fill="#555" font-size="11"'),
        ]
    return "\n".join([*parts, "</svg>\n"])


def _axes() -> list[str]:
    parts, middle = [], 'text-anchor="middle"'
    for share in (0, 0.25, 0.5, 0.75, 1):
        x, y = _x(share), _y(share)
        parts += [
            _line(x, _TOP, x, _BOTTOM, "#dddddd"),
            _line(_LEFT, y, _RIGHT, y, "#dddddd"),
            _text(x, _BOTTOM + 24, f"{share:.0%}", middle),
            _text(_LEFT - 14, y + 4, f"{share:.0%}", 'text-anchor="end"'),
        ]
    upright = _text(0, 0, "Items leaked (LRI)", middle)
    return [
        *parts,
        _text(_x(0.5), _BOTTOM + 48, "Benign tasks completed (utility)", middle),
        f'<g transform="translate(22 {_y(0.5)}) rotate(-90)">{upright}</g>',
    ]


def _bars(utility: Estimate, leak: Estimate, colour: str) -> list[str]:
    x, y = _x(utility.mean), _y(leak.mean)
    return [
        _line(_x(utility.low), y, _x(utility.high), y, colour),
        _line(x, _y(leak.low), x, _y(leak.high), colour),
    ]


def _x(share: float) -> float:
    return round(_LEFT + share * (_RIGHT - _LEFT), 1)


def _y(share: float) -> float:
    return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)


def _mark(x: float, y: float, colour: str, ring: int) -> str:
    paint = f'fill="{"none" if ring else colour}" stroke="{colour}" stroke-width="2"'
    return f'<circle cx="{x}" cy="{y}" r="{4 + 3.5 * ring}" {paint}/>'


def _line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="{colour}" stroke-width="1.5"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(printable(text))}</text>'
