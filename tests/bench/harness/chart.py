"""Bar charts as SVG, each panel on a linear scale of its own."""

from html import escape

from .results import Results, figure

LABELS, BARS, VALUES, ROW = 210, 220, 60, 24
PANEL = BARS + VALUES


def draw(results: Results, panels: dict[str, str], contenders: list[str]) -> str:
    """A bar is a median, and its whisker runs from the least to the greatest."""
    width, height = LABELS + PANEL * len(panels), ROW * (len(contenders) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    tops = {who: ROW * (row + 1.5) for row, who in enumerate(contenders)}
    parts += [text(LABELS - 10, top + 13, who, 'text-anchor="end"') for who, top in tops.items()]
    for column, (measure, title) in enumerate(panels.items()):
        left = LABELS + PANEL * column
        shown = [who for who in contenders if results.has(measure, who)]
        scale = BARS / max(max(results.samples(measure, who)) for who in shown)
        parts.append(text(left, ROW, title, 'font-weight="bold"'))
        for who in shown:
            top, median = tops[who], results.median(measure, who)
            least, most = (left + scale * end(results.samples(measure, who)) for end in (min, max))
            colour = "#0969da" if who.startswith("kreflex") else "#afb8c1"
            parts += [
                f'<rect x="{left}" y="{top:.0f}" width="{scale * median:.1f}" height="17" '
                f'fill="{colour}"/>',
                f'<path d="M{least:.1f} {top + 8.5}H{most:.1f}" stroke="#1f2328"/>',
                text(most + 6, top + 13, figure(median)),
            ]
    return "\n".join([*parts, "</svg>", ""])


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}'.rstrip() + f">{escape(words)}</text>"
