"""The report as HTML, with no script and nothing to fetch."""

from html import escape
from typing import Any

from fastcal._core import visible
from fastcal._report._diagram import diagram
from fastcal._report._sections import Section, heading, sections
from fastcal._report._words import event_name

# Every rule is under .fastcal, and sets its own colours, since a notebook shares one page.
_STYLE = """
.fastcal{--ink:#1c2430;--soft:#566170;--rule:#dde2e8;--given:#c2500a;--repaired:#1668a8;
 box-sizing:border-box;max-width:62rem;margin:0 auto;padding:1.25rem 1rem;background:#fff;
 color:var(--ink);font:15px/1.5 system-ui,sans-serif;overflow-wrap:anywhere}
.fastcal h1{font-size:1.2em;font-weight:600;margin:0}
.fastcal h2{font-size:1.05em;font-weight:600;margin:0 0 .4em}
.fastcal p{margin:.4em 0 0;text-align:left}
.fastcal .aside,.fastcal li{color:var(--soft);font-size:.87em}
.fastcal ul{margin:0;padding-left:1.2em}
.fastcal .verdict{margin:1em 0 1.6em;padding:.5em 1em .9em;border-left:5px solid var(--given);
 background:#fdf4ec}
.fastcal .verdict.undetected{border-color:var(--repaired);background:#eff5fa}
.fastcal .verdict strong{display:block;font-size:1.3em;line-height:1.25}
.fastcal .verdict ul{margin:.6em 0}
.fastcal .verdict li{color:inherit;font-size:1em}
.fastcal .verdict code{display:block;width:fit-content;margin-top:.3em;padding:.3em .6em;
 border:1px solid var(--rule);background:#fff;color:inherit;font-size:.93em;user-select:all}
.fastcal .sections{display:grid;gap:1.8em 2.5em;
 grid-template-columns:repeat(auto-fit,minmax(min(27rem,100%),1fr))}
.fastcal section{min-width:0}
.fastcal .wide{grid-column:1/-1}
.fastcal .scroll{overflow-x:auto}
.fastcal table{width:100%;margin:0;border-collapse:collapse;table-layout:auto;font-size:.93em;
 color:inherit;font-variant-numeric:tabular-nums}
.fastcal table tr,.fastcal table tbody tr:nth-child(n){background:none}
.fastcal table :is(th,td){padding:.35em 0 .35em .8em;border:0;border-bottom:1px solid var(--rule);
 text-align:right;font-weight:400;overflow-wrap:normal}
.fastcal table thead th{color:var(--soft);font-size:.9em;vertical-align:bottom}
.fastcal table th:first-child{padding-left:0;min-width:6.5em;text-align:left;
 overflow-wrap:anywhere}
.fastcal td span{white-space:nowrap}
.fastcal svg{display:block;width:100%;max-width:25rem;height:auto;margin:0 auto}
.fastcal svg text{fill:var(--soft);font-size:12px}
.fastcal svg rect{fill:var(--given);opacity:.55}
.fastcal svg .grid{stroke:var(--rule)}
.fastcal svg .ideal{stroke:var(--soft);stroke-dasharray:4 4}
.fastcal svg .given{stroke:var(--given);fill:var(--given)}
.fastcal svg .repaired{stroke:var(--repaired);fill:#fff}
.fastcal svg polyline{fill:none;stroke-width:1.5}
.fastcal svg g path{opacity:.45;stroke-width:1.5}
@media (max-width:32rem){
 .fastcal table{font-size:.82em}
 .fastcal table :is(th,td){padding-left:.5em}
 .fastcal table th:first-child{min-width:5.5em}
 .fastcal .wide thead{display:none}
 .fastcal .wide tbody tr{display:grid;grid-template-columns:1.2fr 1fr 1.1fr;column-gap:.5em;
  padding:.4em 0;border-bottom:1px solid var(--rule)}
 .fastcal .wide table :is(th,td){padding:0;border:0;text-align:left}
 .fastcal .wide table th{grid-column:1/-1;font-weight:600}
 .fastcal .wide td::before{content:attr(data-name) " ";color:var(--soft);font-size:.85em}}
@media print{.fastcal section{break-inside:avoid}}
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def _is_wide(section: Section) -> bool:
    return len(section.header) > 4


def _unbroken(cell: str) -> str:
    """Keep each number on one line: a browser would break 1e-05 and < 0.001 in two."""
    return " to ".join(f"<span>{escape(part)}</span>" for part in cell.split(" to "))


def _section(section: Section) -> str:
    head = "".join(f'<th scope="col">{escape(name)}</th>' for name in section.header)
    body = "\n".join(
        f'<tr><th scope="row"><bdi>{escape(row[0])}</bdi></th>'
        + "".join(
            f'<td data-name="{escape(name)}">{_unbroken(cell)}</td>'
            for name, cell in zip(section.header[1:], row[1:], strict=True)
        )
        + "</tr>"
        for row in section.rows
    )
    opening = '<section class="wide">' if _is_wide(section) else "<section>"
    return (
        f'{opening}<h2>{escape(section.title)}</h2><div class="scroll"><table>\n'
        f"<thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody></table></div>\n"
        f'<p class="aside">{escape(section.caption)}</p></section>'
    )


def as_fragment(found: dict[str, Any]) -> str:
    (title, size), verdict = heading(found), found["verdict"]
    lines = "".join(f"<li>{escape(line)}</li>" for line in verdict["details"].split("\n"))
    details = f"<ul>{lines}</ul>"
    if "command" in verdict:
        command = escape(visible(verdict["command"]))
        details += f"<p>{escape(verdict['next'])}<code>{command}</code></p>"
    name = f"forecast of {event_name(found)}" if found["classes"] == 2 else "confidence"
    caption = f"Rows are binned by the {name}"
    if (found.get("multilabel") or 1) > 1:
        caption += ", once for each class"
    if found.get("binning") == "mass":
        caption += ", in equal shares, and the axes go by square roots"
    caption += ". A calibrated model lies on the diagonal, give or take the 95% intervals."
    parts = [
        f'<section><h2>Reliability</h2>{diagram(found)}<p class="aside">{escape(caption)}</p>'
        "</section>",
        *map(_section, sorted(sections(found), key=_is_wide)),
    ]
    if found["notes"]:
        notes = "".join(f"<li>{escape(note)}</li>" for note in found["notes"])
        parts.append(f'<section class="wide"><h2>Notes</h2><ul>{notes}</ul></section>')
    return "\n".join(
        [
            # The last two classes keep a notebook from typesetting names with dollar signs.
            f'<div class="fastcal tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>',
            f'<h1>{escape(title)}</h1><p class="aside">{size}; fastcal {found["fastcal"]}</p>',
            f'<div class="verdict {verdict["kind"]}"><p><strong>{escape(verdict["headline"])}'
            f"</strong></p>{details}</div>",
            '<div class="sections">',
            *parts,
            "</div></div>",
        ]
    )


def as_page(found: dict[str, Any]) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<title>{escape(heading(found)[0])}</title><link rel="icon" href="data:,"></head>\n'
        f'<body style="margin:0"><main>\n{as_fragment(found)}\n</main></body></html>\n'
    )
