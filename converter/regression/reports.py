"""Writes the results of a run as JSON and JUnit XML."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

from converter.regression.jobs import Status
from converter.regression.verdicts import Judged
from converter.report.text import printable
from converter.runtime.storage.files import replacing
from converter.version import __version__

MISSING = "in the baseline, but no longer in the suite"


def summary(judged: Sequence[Judged], missing: Collection[str]) -> str:
    counts = Counter(each.label for each in judged) + Counter(missing=len(missing))
    return ", ".join(f"{counts[label]} {label}" for label in (*Status, "regressed", "missing") if counts[label])


def write_json(path: Path, suite: str, judged: Sequence[Judged], missing: Collection[str]) -> None:
    models = [
        {name: field for name, field in vars(each.result).items() if name != "view"}
        | {"fusion_counts": each.result.fusion_counts, "ok": each.ok, "problems": each.problems}
        | {"changes": [asdict(change) for change in each.changes]}
        for each in judged
    ]
    head = {"format": "scopefuse.results", "version": 1, "scopefuse": __version__, "suite": suite}
    document = head | {"ok": all(each.ok for each in judged), "models": models, "only_in_baseline": [*missing]}
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, indent=2) + "\n")


def write_junit(path: Path, suite: str, judged: Sequence[Judged], missing: Collection[str]) -> None:
    """A worse result is a failure and no result an error. Known failures, unchecked and missing models are skipped."""
    root = ElementTree.Element("testsuites")
    cases = ElementTree.SubElement(root, "testsuite", name=printable(suite), tests=str(len(judged) + len(missing)))
    for each in judged:
        result = each.result
        names = {"classname": printable(suite), "name": printable(result.key), "time": f"{result.seconds:.3f}"}
        case = ElementTree.SubElement(cases, "testcase", names)
        text = "\n".join(map(printable, "\n".join([*each.problems, *each.details]).splitlines()))
        if not each.ok:
            kind = "failure" if result.status.is_good or result.status is Status.FAILED else "error"
            ElementTree.SubElement(case, kind, message=text.partition("\n")[0]).text = text
        elif result.status is not Status.PASSED:
            ElementTree.SubElement(case, "skipped", message=printable(f"{result.status}: {result.message}"))
        elif text:
            ElementTree.SubElement(case, "system-out").text = text
    for key in missing:
        case = ElementTree.SubElement(cases, "testcase", classname=printable(suite), name=printable(key))
        ElementTree.SubElement(case, "skipped", message=f"missing: {MISSING}")
    for tag, attribute in (("failure", "failures"), ("error", "errors"), ("skipped", "skipped")):
        cases.set(attribute, str(len(cases.findall(f"testcase/{tag}"))))
    cases.set("time", f"{sum(each.result.seconds for each in judged):.3f}")
    ElementTree.indent(root)
    with replacing(path) as draft:
        ElementTree.ElementTree(root).write(draft, encoding="utf-8", xml_declaration=True)
