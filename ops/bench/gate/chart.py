"""Draws the gate benchmark's results as stacked bars, in SVG."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

from ops.bench.gate.shares import GRADES, Arm, Comparison, Grade

_COLOURS: dict[Grade, str] = {"right": "#2166ac", "person": "#6e7781", "wrong": "#c2410c"}
_WIDTH, _BARS_AT, _BAR_WIDTH, _ROW = 720, 190, 440, 20
_NARROWEST_LABELLED = 0.06


def _text(x: float, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 13}" {style}>{escape(words)}</text>'


def _bar(arm: Arm, y: int) -> Iterator[str]:
    x = float(_BARS_AT)
    for grade, colour in _COLOURS.items():
        share = arm.count(grade) / len(arm.grades)
        width = share * _BAR_WIDTH
        yield f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{_ROW - 2}" fill="{colour}"/>'
        if share >= _NARROWEST_LABELLED and grade != "wrong":
            yield _text(x + width / 2, y, f"{share:.0%}", 'fill="#fff" text-anchor="middle"')
        x += width
    wrong = 100 * arm.count("wrong") / len(arm.grades)
    yield _text(x + 6, y, f"{wrong:.1f}% wrong", f'fill="{_COLOURS["wrong"]}"')


def draw(sections: Mapping[str, Sequence[Comparison]]) -> str:
    parts = []
    for offset, (grade, label) in zip((0, 80, 220), GRADES.items(), strict=True):
        parts.append(f'<rect x="{_BARS_AT + offset}" y="13" width="12" height="12" fill="{_COLOURS[grade]}"/>')
        parts.append(_text(_BARS_AT + offset + 17, 10, label))
    y = 38
    for title, comparisons in sections.items():
        parts.append(_text(10, y, title, 'font-weight="bold"'))
        y += _ROW + 4
        for comparison in comparisons:
            parts.append(_text(10, y + _ROW // 2, comparison.name))
            for gate, arm in comparison.arms.items():
                parts += [_text(_BARS_AT - 6, y, f"gate {gate}", 'text-anchor="end"'), *_bar(arm, y)]
                y += _ROW
            y += 10
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" viewBox="0 0 {_WIDTH} {y}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328" role="img">'
    )
    backdrop = f'<rect width="{_WIDTH}" height="{y}" fill="#fff"/>'
    return "\n".join([opening, "<title>Outcomes with the gate off and on</title>", backdrop, *parts, "</svg>\n"])
