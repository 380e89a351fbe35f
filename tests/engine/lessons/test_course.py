"""Every lesson, played to its end: its tasks can be solved, and its claims hold."""

import pytest

from reverie.engine.lessons.course import lectures
from reverie.engine.lessons.drivers import play_through
from reverie.engine.lessons.script import Script
from reverie.engine.settings import resolve
from reverie.tui.drawing.canvas import Canvas
from reverie.tui.drawing.lesson import LessonPainter, Stance
from reverie.tui.drawing.look import DARK
from reverie.tui.drawing.words import wrap

LESSONS = [info.name for lecture in lectures() for info in lecture.lessons]
MOST_ROWS_OF_TEXT = 6
"""At 80x24, where more would leave the pictures too little."""


def test_every_lecture_has_a_lesson():
    assert {lecture.number for lecture in lectures() if lecture.lessons} >= set(range(1, 16))


@pytest.mark.parametrize("later", [0, 1, 2])
@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_shows_what_it_says(name, later):
    settings = resolve(name)
    script = Script.of(settings.replace({"run.seed": settings.run.seed + later, "run.threads": 1, "run.device": "cpu"}))
    pages = [page for page, _ in play_through(script)]

    assert [(page.index + 1, problem, page.evidence) for page in pages for problem in page.problems] == []
    assert [page.index for page in pages if page.state != "unsolved"] == list(range(len(script.steps)))
    assert any(step.claims for step in script.steps)
    if not later:
        for page in pages:
            require_a_fit(script, page)


def require_a_fit(script, page):
    canvas = Canvas(80, 23, DARK)
    LessonPainter(script).paint(canvas, page, Stance())
    assert "cannot be drawn" not in canvas.plain()
    assert len(wrap(page.text, 78) + wrap(page.then, 78)) <= MOST_ROWS_OF_TEXT, f"Step {page.index + 1} says too much"
    titles = canvas.plain().splitlines()[1]
    assert titles.count("╭") == len(page.rows[0]), "The first row's views are side by side"
    assert all(panel.title in titles for panel in page.rows[0]), "No title is cut short"
