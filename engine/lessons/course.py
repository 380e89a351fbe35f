"""The lectures of Hinton's course, their lessons, and which of those this user has done."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import platformdirs

from reverie.engine.settings import PresetInfo, catalogue

TITLES = {
    1: "Neurons, and what learning is for",
    2: "The perceptron",
    3: "Backpropagation",
    4: "Predicting the next word",
    5: "Convolutional nets",
    6: "Making learning go faster",
    7: "Recurrent nets",
    8: "More recurrent nets",
    9: "Making nets generalise",
    10: "Combining nets",
    11: "Hopfield nets and Boltzmann machines",
    12: "Restricted Boltzmann machines",
    13: "Belief nets",
    14: "Deep belief nets and pretraining",
    15: "Autoencoders and codes",
    0: "Beyond the course",
}


@dataclass(frozen=True)
class Lecture:
    number: int
    lessons: tuple[PresetInfo, ...]

    @property
    def heading(self) -> str:
        return f"Lecture {self.number} · {TITLES[self.number]}" if self.number else TITLES[0]


def lectures() -> list[Lecture]:
    lessons = sorted((info for info in catalogue() if info.name.startswith("lesson/")), key=lambda info: info.order)
    return [Lecture(number, tuple(info for info in lessons if info.lecture == number)) for number in TITLES]


def is_done(lesson: str) -> bool:
    return _marker(lesson).exists()


def mark_done(lesson: str) -> None:
    marker = _marker(lesson)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()


def _marker(lesson: str) -> Path:
    return platformdirs.user_state_path("reverie") / "lessons" / f"{quote(lesson, safe='')}.done"
