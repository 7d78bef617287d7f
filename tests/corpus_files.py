"""Model-written pairs in each format that the readers take, and short ways to read them."""

import csv
import io
import json
import zipfile
from xml.sax.saxutils import escape

import openpyxl
import pytest

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.text.readers import (
    Reading,
    read_splits,
)

PAIRS = [
    ('"Trip the relay, then wait', "“使继电器跳闸，然后等待"),
    ("Open ESP-IDF; it is ready.", "打开 ESP-IDF；已就绪。"),
    ('Use a 12" ruler', "使用 12 英寸的尺子"),
]
BACK = [pair[::-1] for pair in PAIRS]
EN, ZH = zip(*PAIRS, strict=True)
PROSE = {
    "en": [
        "The relay opens when the current is too high.",
        "Switch off the power before you open the cover.",
        "This motor runs quietly at a low speed.",
        "Check that every cable is firmly in place.",
    ],
    "de": [
        "Das Relais öffnet, wenn der Strom zu hoch ist.",
        "Schalten Sie den Strom ab, bevor Sie den Deckel öffnen.",
        "Dieser Motor läuft bei niedriger Drehzahl leise.",
        "Prüfen Sie, ob jedes Kabel fest sitzt.",
    ],
    "fr": [
        "Le relais s'ouvre lorsque le courant est trop élevé.",
        "Coupez l'alimentation avant d'ouvrir le couvercle de la machine.",
        "Ce moteur tourne sans bruit à faible vitesse.",
        "Vérifiez que chaque câble est bien en place.",
    ],
    "zh": [
        "电流过高时继电器断开。",
        "打开盖子前请切断电源。",
        "电机低速运行很安静。",
        "检查电缆是否牢固。",
    ],
    "ja": [
        "電流が高いとリレーが開きます。",
        "電源を切ってください。",
        "静かに回ります。",
        "確かめてください。",
    ],
}


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def xlsx(hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def edited(book, old, new):
    with zipfile.ZipFile(io.BytesIO(book)) as before:
        members = {name: before.read(name) for name in before.namelist()}
    assert any(old in content for content in members.values())
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as after:
        for name, content in members.items():
            after.writestr(name, content.replace(old, new))
    return data.getvalue()


def tmx(*units, head='<?xml version="1.0" encoding="UTF-8"?>'):
    def variants(unit):
        return "".join(f'<tuv xml:lang="{k}"><seg>{v}</seg></tuv>' for k, v in unit.items())

    body = "".join(f"<tu>{variants(unit)}</tu>\n" for unit in units)
    return f'{head}\n<tmx version="1.4"><header srclang="*all*"/><body>\n{body}</body></tmx>\n'


def xliff(body, languages='source-language="EN-US" target-language="zh-Hans"'):
    return (
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2" xmlns:sdl="urn:sdl">'
        f'<file original="guide.docx" {languages}><body>\n{body}</body></file></xliff>\n'
    )


def unit(source, target, state=""):
    return f"<trans-unit><source>{source}</source><target {state}>{target}</target></trans-unit>\n"


def po(pairs, language="zh_CN"):
    def quoted(text):
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    entries = "".join(f"\nmsgid {quoted(a)}\nmsgstr {quoted(b)}\n" for a, b in pairs)
    return f'msgid ""\nmsgstr "Language: {language}\\n"\n{entries}'


def xml_text(text):
    return escape(text, {"\r": "&#13;"})


FORMATS = {
    "a.tsv": lambda pairs: tsv([("en", "zh"), *pairs]),
    "a.csv": lambda pairs: as_csv([("en", "zh"), *pairs], lineterminator="\n"),
    "a.jsonl": lambda pairs: jsonl({"en": a, "zh": b} for a, b in pairs),
    "hf.json": lambda pairs: jsonl({"id": 1, "translation": {"zh": b, "en": a}} for a, b in pairs),
    "a.tmx": lambda pairs: tmx(*({"EN-US": xml_text(a), "zh-Hans": xml_text(b)} for a, b in pairs)),
    "a.xlf": lambda pairs: xliff("".join(unit(*map(xml_text, pair)) for pair in pairs)),
    "a.po": po,
}
TABLE = tsv(PAIRS)


def read(*paths, langs=("en", "zh"), **options):
    return read_splits({"train": paths}, Reading(langs, **options))["train"]


def texts(corpus):
    return [pair[:2] for pair in corpus.pairs]


def reasons(corpus):
    return [(pair.source, reason) for pair, reason in corpus.skipped]


def refused(message):
    return pytest.raises(InputError, match=message)


def prose(*langs):
    return list(zip(*(PROSE[lang] for lang in langs), strict=True))
