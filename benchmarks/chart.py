"""Draws benchmark results as an SVG of small bar charts, each with its own linear scale."""

PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW = 390, 110, 200, 19
COLOURS = {"gpurt, pure": "#6fc586", "gpurt, compiled": "#1a7f37"}


def draw(results, shown):
    """`results` maps each thing measured to each contender's time, and `shown` formats a time."""
    panel_height = ROW * (max(map(len, results.values())) + 2)
    parts = []
    for number, (title, times) in enumerate(results.items()):
        left, top = 12 + number % 2 * PANEL_WIDTH, 22 + number // 2 * panel_height
        parts.append(f'<text x="{left}" y="{top}" font-weight="bold">{title}</text>')
        for row, (name, time) in enumerate(times.items(), 1):
            y, length = top + row * ROW, max(1, round(BAR_WIDTH * time / max(times.values())))
            colour = COLOURS.get(name, "#afb8c1")
            parts += [
                f'<text x="{left}" y="{y}">{name}</text>',
                f'<rect x="{left + LABEL_WIDTH}" y="{y - 11}" width="{length}" height="13" fill="{colour}"/>',
                f'<text x="{left + LABEL_WIDTH + length + 6}" y="{y}">{shown(time)}</text>',
            ]
    size = f'width="{2 * PANEL_WIDTH}" height="{(len(results) + 1) // 2 * panel_height + 8}"'
    style = 'font-family="sans-serif" font-size="12" fill="#1f2328"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', f'<rect {size} fill="white"/>']
    return "\n".join([*lines, *parts, "</svg>\n"])
