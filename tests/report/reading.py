"""What a reader does with a report, and what must hold for any of its pages."""

import shlex
from itertools import groupby

import pytest

from tests.support import cli

MARKUP = "<img src=x onerror=\"document.title='run'\"><!--<script>{{7*7}}&amp;"

OVERFLOWING = """() => [...document.querySelectorAll("main, main *")]
    .filter((each) => !each.closest("svg, .bar, select") && each.checkVisibility() && !each.matches(".frame, input"))
    .filter((each) => each.getBoundingClientRect().right > innerWidth || each.scrollWidth > each.clientWidth + 1)
    .map((each) => each.outerHTML.slice(0, 80))"""


def paste(command):
    """Runs a command as a shell would, and gives the result of its last part."""
    for is_and, words in groupby(shlex.split(command), "&&".__eq__):
        if not is_and:
            program, *arguments = words
            assert program == "convert-model"
            if (ran := cli(*arguments)).status:
                break
    return ran


def fact(part, label):
    """The text beside a label."""
    return part.locator(f'dt:text-is("{label}") + dd').first


def settle(page):
    """Charts are drawn in the frame after they get their width."""
    page.evaluate("async () => { for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame) }")
    return page


def serious_violations(page):
    """Those that axe-core finds in the light and the dark scheme."""
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    page.emulate_media(color_scheme="dark")
    dark = axe.run(
        settle(page), options={"resultTypes": ["violations"], "runOnly": ["color-contrast", "link-in-text-block"]}
    )
    page.emulate_media(color_scheme="light")
    light = axe.run(settle(page))
    return [
        (found["id"], found["nodes"][0]["html"], found["nodes"][0]["failureSummary"])
        for found in (*light.response["violations"], *dark.response["violations"])
        if found["impact"] in ("serious", "critical")
    ]
