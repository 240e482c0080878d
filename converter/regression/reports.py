"""Writes the results of a run as JSON, JUnit XML and HTML."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

from converter.regression.jobs import Status
from converter.regression.verdicts import Judged
from converter.report.text import printable
from converter.runtime.storage.files import replacing
from converter.version import __version__


def summary(judged: Sequence[Judged]) -> str:
    counts = {status: sum(each.result.status is status for each in judged) for status in Status}
    text = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
    worse = sum(any(change.kind == "regression" for change in each.changes) for each in judged)
    return f"{text}; {worse} worse than the baseline" if worse else text


def write_json(path: Path, suite: str, judged: Sequence[Judged], removed: Sequence[str]) -> None:
    models = [
        {name: field for name, field in vars(each.result).items() if name != "view"}
        | {"fusion_counts": each.result.fusion_counts, "ok": each.ok, "problems": each.problems}
        | {"changes": [asdict(change) for change in each.changes]}
        for each in judged
    ]
    head = {"format": "scopefuse.results", "version": 1, "scopefuse": __version__, "suite": suite}
    document = head | {"ok": all(each.ok for each in judged), "models": models, "only_in_baseline": removed}
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, indent=2) + "\n")


def write_junit(path: Path, suite: str, judged: Sequence[Judged]) -> None:
    """A worse result is a failure, no result is an error, and a known failure or an unchecked model is skipped."""
    root = ElementTree.Element("testsuites")
    cases = ElementTree.SubElement(root, "testsuite", name=printable(suite), tests=str(len(judged)))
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
    for tag, attribute in (("failure", "failures"), ("error", "errors"), ("skipped", "skipped")):
        cases.set(attribute, str(len(cases.findall(f"testcase/{tag}"))))
    cases.set("time", f"{sum(each.result.seconds for each in judged):.3f}")
    ElementTree.indent(root)
    with replacing(path) as draft:
        ElementTree.ElementTree(root).write(draft, encoding="utf-8", xml_declaration=True)


def write_html(path: Path, suite: str, judged: Sequence[Judged]) -> None:
    from converter.report.html import write_run

    shown = ("key", "status", "error", "conversion_seconds", "latency", "view")
    rows = [
        {name: getattr(each.result, name) for name in shown}
        | {"ok": each.ok, "fusions": each.result.fusion_counts, "changes": [asdict(change) for change in each.changes]}
        | {"message": "; ".join(filter(None, [each.result.message, *each.miscounts]))}
        for each in judged
    ]
    write_run(path, suite, summary(judged), rows)
