"""The report as one HTML page, which needs no other file and runs no script."""

from base64 import b64encode
from pathlib import Path

import jinja2

from fairseq_memfusion.report import charts, tables
from fairseq_memfusion.report.comparison import VERDICTS
from fairseq_memfusion.report.lengths import Bucket
from fairseq_memfusion.report.samples import Sample
from fairseq_memfusion.report.settings import seed_of
from fairseq_memfusion.report.study import Study
from fairseq_memfusion.text.languages import is_chinese


def as_page(study: Study, buckets: list[Bucket], samples: list[Sample]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"svg_address": _address, "seed": seed_of}
    source_lang, target_lang = map(_language_tag, study.first.langs)
    return environment.get_template("page.html.jinja").render(
        study=study,
        text=study.held_out.text,
        source_lang=source_lang,
        target_lang=target_lang,
        styles={group.name: charts.style_of(i) for i, group in enumerate(study.groups)},
        summary=tables.summary_tables(study),
        verdicts=VERDICTS,
        curves=charts.curves(study.groups),
        length_chart=charts.length_chart(buckets) if buckets else None,
        length_tables=tables.length_tables(study, buckets),
        samples=samples,
        settings=tables.settings_table(study),
        runs=tables.runs_table(study),
    )


def _address(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg).decode()}"


def _language_tag(lang: str) -> str:
    """By which a browser picks the Chinese forms of characters, and not the Japanese."""
    tag = lang.replace("_", "-")
    return "zh" if is_chinese(lang) and not tag.lower().startswith("zh-") else tag
