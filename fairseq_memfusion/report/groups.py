"""Gathers the runs that differ only by seed, and names each group."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from fairseq_memfusion.errors import InputError
from fairseq_memfusion.report.settings import Settings, described, seed_of
from fairseq_memfusion.runs.scored import Scored


@dataclass(eq=False)
class Group:
    runs: list[Scored]
    settings: dict[str, str]  # those in which the groups differ
    name: str = ""

    def scores(self, metric: str) -> list[float]:
        return [run.scores[metric] for run in self.runs]

    @property
    def repeats_a_seed(self) -> bool:
        return len(set(map(seed_of, self.runs))) < len(self.runs)

    @property
    def typical(self) -> list[Scored]:
        """The run of median BLEU comes first, since showing the best would flatter."""
        ordered = sorted(self.runs, key=lambda run: run.scores["bleu"])
        middle = (len(ordered) - 1) // 2
        return [ordered.pop(middle), *ordered]


def grouped(runs: list[Scored], notes: list[str]) -> list[Group]:
    """In the order of their first runs."""
    found: dict[frozenset[tuple[str, str]], Group] = {}
    for run, settings in zip(runs, map(Settings().of, runs), strict=True):
        group = found.setdefault(frozenset(settings.items()), Group([], settings))
        twins = [other for other in group.runs if seed_of(other) == seed_of(run)]
        if twin := next((other for other in twins if other.scores == run.scores), None):
            notes.append(f"{run.path} has the seed and the scores of {twin.path}: counted once.")
            continue
        if twins:
            notes.append(f"{run.run} has the seed of {twins[0].run}, so seeds cannot be tested.")
        group.runs.append(run)
    groups = list(found.values())
    shared = frozenset.intersection(*found)
    for group in groups:
        group.settings = {k: v for k, v in group.settings.items() if (k, v) not in shared}
    _name(groups)
    return groups


def find_group(groups: list[Group], wanted: str) -> Group:
    """By its name, or by the path of one of its runs."""
    path = Path(wanted).resolve()
    runs = [(run, group) for group in groups for run in group.runs]
    matches = [group for group in groups if group.name == wanted]
    for run, group in sorted(runs, key=lambda pair: bool(pair[0].variant)):
        if path in (p.resolve() for p in (run.run, run.path, run.path.with_suffix(".hyp"))):
            matches.append(group)
    if matches:
        return matches[0]
    names = ", ".join(group.name for group in groups)
    raise InputError(f"--baseline {wanted}: give one of the runs, or a system's name: {names}")


def _name(groups: list[Group]) -> None:
    """After the folders where they tell the groups apart, and otherwise after the settings."""
    # The 1 of a lone `depth-1` is its seed only if `depth-2` ends in its own seed too.
    runs = [run for group in groups for run in group.runs]
    numbered = all(_without_seed(run, True) != run.run.resolve().name for run in runs)
    for depth in (1, 2, None):
        uses = Counter(group.name for group in groups)
        for group in (group for group in groups if not group.name or uses[group.name] > 1):
            bare = numbered or len(group.runs) > 1
            group.name = _after_folders(group, depth, bare) if depth else _after_settings(group)


def _without_seed(run: Scored, bare: bool) -> str:
    """Its folder's name. `bare` also takes off a number that does not say that it is the seed."""
    gap = r"(?:^|[-_, ]|(?<!\d)\.|\.(?!\d))"  # but not the point of 0.1
    seed = rf"{gap}(?:(?:common\.)?seed[-_=]?|s){'?' * bare}{re.escape(seed_of(run))}$"
    return re.sub(seed, "", run.run.resolve().name)


def _after_folders(group: Group, depth: int, bare: bool) -> str:
    names = set()
    for run in group.runs:
        parts = filter(None, [*run.run.resolve().parts[1:-1], _without_seed(run, bare)])
        names.add(f"{'/'.join([*parts][-depth:])} {run.variant}".strip())
    name, *others = names
    return "" if others or Path(name).name.isdigit() else name  # Hydra numbers its jobs


def _after_settings(group: Group) -> str:
    others = {name: value for name, value in group.settings.items() if name != "--arch"}
    return f"{group.runs[0].record.arch} {described(others)}".strip()
