"""Run `memfusion report` in this process, and read its page."""

import logging
from html.parser import HTMLParser

from fairseq_memfusion.cli import report as command


def report(*words):
    try:
        command.main(list(map(str, words)))
    finally:
        logging.disable(logging.NOTSET)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.addresses = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())
