"""A bar chart of server CPU per request, as SVG."""

from html import escape

from benchmarks.model import US, number

WIDTH, LEFT, BARS, ROW, GAP, TOP = 760, 320, 350, 18, 14, 70
COLOURS = {US: "#0b62c4", "bare view": "#d3d7dc"}
PEER = "#8b949e"


def _text(x, y, content, style=""):
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(content)}</text>'


def _bars(result, top):
    costs = {name: figures["cpu_us"] for name, figures in result.figures.items()}
    yield f'<path d="M16 {top - GAP // 2 - 2}H{WIDTH - 16}" stroke="#e6e8eb"/>'
    yield _text(16, top + 11, result.case.title.replace("`", ""), 'font-weight="bold"')
    for index, (name, cost) in enumerate(costs.items()):
        y, width = top + index * ROW, max(1, BARS * cost / max(costs.values()))
        colour = COLOURS.get(name, PEER)
        yield _text(LEFT - 8, y + 11, name, 'text-anchor="end"')
        yield f'<rect x="{LEFT}" y="{y}" width="{width:.1f}" height="{ROW - 4}" fill="{colour}"/>'
        yield _text(LEFT + width + 6, y + 11, f"{number(cost)} µs")


def draw(results):
    note = "Shorter is better. Each kind of work has its own scale."
    shapes = [
        _text(16, 28, "Server CPU per request", 'font-size="17" font-weight="bold"'),
        _text(16, 47, note, 'fill="#57606a"'),
    ]
    y = TOP
    for result in results:
        if result.case.charted and US in result.figures:
            shapes += _bars(result, y)
            y += len(result.figures) * ROW + GAP
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" role="img" '
            f'viewBox="0 0 {WIDTH} {y}" font-family="sans-serif" font-size="12" fill="#1f2328">',
            "<title>Server CPU per request</title>",
            f'<rect width="{WIDTH}" height="{y}" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
