"""One self-contained page: who learned whose data, and what was blocked. It runs no script."""

from collections import Counter, deque
from collections.abc import Iterable
from html import escape

from flowseal.cli.audit.reading import Filter, when
from flowseal.messages.terminal import printable
from flowseal.state.log import Log, Logged

MAX_DRAWN = 25  # parties on each side; the table has the rest
MAX_ROWS = 500

_ROW, _LEFT, _RIGHT, _WIDTH = 34, 280, 620, 900
_KINDS = {"read": "read by a session", "allow": "could be told", "block": "blocked"}
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
  color: #1a1a1a; background: #fff }
table { border-collapse: collapse; width: 100%; table-layout: fixed }
th, td { text-align: left; vertical-align: top; padding: .3rem .5rem; overflow-wrap: anywhere;
  border-bottom: 1px solid #ddd }
svg { width: 100%; height: auto } svg text { font: 13px monospace } path { fill: none }
.read { stroke: #888; color: #666 } .allow { stroke: #0b62b0; color: #0b62b0 }
.block { stroke: #c2410c; color: #c2410c; stroke-dasharray: 7 5 } code { overflow-wrap: anywhere }
"""

Flow = tuple[str, str, str]  # the owner, the hearer, and the event


async def page(log: Log, wanted: Filter) -> str:
    chain = await log.verify()
    flows: Counter[Flow] = Counter()
    events: Counter[str] = Counter()
    stopped: deque[Logged] = deque(maxlen=MAX_ROWS)
    async for logged in wanted.entries(log):
        entry = logged.entry
        if entry.rule == "routine":
            continue
        events[entry.event] += 1
        if entry.event in _KINDS:
            hearers = (f"session {entry.session}",) if entry.event == "read" else entry.audience
            pairs = ((o, h) for o in entry.owners for h in hearers[:100] if o != h)
            flows.update((owner, hearer, entry.event) for owner, hearer in pairs)
        if entry.event in ("block", "denial"):
            stopped.append(logged)
    soundness = (
        f"<strong class=block>The log has been changed: {_text(chain.fault)}.</strong>"
        if chain.fault
        else f"The log's chain is sound up to <code>{chain.head}</code>."
    )
    legend = ", ".join(f"<span class={kind}>{words}</span>" for kind, words in _KINDS.items())
    flow_rows = ((o, h, _KINDS[kind], n) for (o, h, kind), n in flows.most_common(MAX_ROWS))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>flowseal audit</title>'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
        f"""style-src 'unsafe-inline'"><style>{_STYLE}</style><h1>flowseal audit</h1>"""
        f"<p>Calls allowed: {events['allow']:,}. Blocked: {events['block']:,}. Attempts refused in "
        f"a sandbox: {events['denial']:,}. {soundness}</p>"
        f"<h2>Who learned whose data</h2><p>Owners are on the left: {legend} (dashed). "
        "An allowed call could have told its audience anything that they may read; the log does "
        f"not hold what it said.</p>{_picture(flows)}"
        + _table(("Owner", "Hearer", "How", "Times"), flow_rows)
        + f"<h2>What was stopped</h2><p>The latest {MAX_ROWS} at most, newest first.</p>"
        + _table(
            ("Entry", "Call", "Rule", "Audience", "Owners, or the attempt"),
            map(_row, reversed(stopped)),
        )
        + "</html>"
    )


def _row(logged: Logged) -> tuple[str, ...]:
    entry = logged.entry
    call = f"{entry.server}.{entry.call}".strip(".") + f" in {entry.session}" * bool(entry.session)
    detail = entry.note if entry.event == "denial" else ", ".join(entry.owners)
    return (
        f"{logged.id} {when(logged.at).replace('T', ' ')}",
        call,
        entry.rule,
        ", ".join(entry.audience),
        detail,
    )


def _picture(flows: Counter[Flow]) -> str:
    def heights(side: int) -> dict[str, int]:
        weight: Counter[str] = Counter()
        for flow, count in flows.items():
            weight[flow[side]] += count
        return {name: _ROW * (n + 1) for n, (name, _) in enumerate(weight.most_common(MAX_DRAWN))}

    owners, hearers, middle = heights(0), heights(1), (_LEFT + _RIGHT) // 2
    parts = []
    for (owner, hearer, kind), count in flows.items():
        if owner in owners and hearer in hearers:
            shift = 4 * list(_KINDS).index(kind) - 8
            a, b = owners[owner] + shift, hearers[hearer] + shift
            parts.append(
                f'<path class="{kind}" stroke-width="{min(1 + count.bit_length() / 2, 6)}" '
                f'd="M{_LEFT} {a}C{middle} {a} {middle} {b} {_RIGHT} {b}"/>'
            )
    for names, x, anchor in ((owners, _LEFT - 8, "end"), (hearers, _RIGHT + 8, "start")):
        for name, y in names.items():
            short = printable(name) if len(printable(name)) <= 34 else f"{printable(name)[:33]}…"
            parts.append(f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(short)}</text>')
    height = _ROW * max(len(owners), len(hearers)) + _ROW // 2
    label = "Flows from owners to hearers, as in the table below"
    frame = f'role="img" aria-label="{label}" viewBox="0 0 {_WIDTH} {height}"'
    return f"<svg {frame}>{''.join(parts)}</svg>"


def _table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    body = "".join(f"<tr>{''.join(f'<td>{_text(str(c))}' for c in row)}" for row in rows)
    head = "".join(f"<th>{heading}" for heading in headings)
    return f"<table><tr>{head}{body}</table>" if body else "<p>Nothing.</p>"


def _text(text: str) -> str:
    return escape(printable(text))
