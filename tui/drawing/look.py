"""The colours, as numbers in the 256-colour palette: blue is negative and orange is positive, everywhere."""

from dataclasses import dataclass, replace
from typing import Literal

Ramp = tuple[int, ...]
Tone = Literal["dim", "text", "bright", "accent", "good", "warning", "bad"]


@dataclass(frozen=True)
class Look:
    colours: int
    """How many the terminal shows: 256, 16, or 0 under NO_COLOR."""
    ground: int
    raised: int
    frame: int
    dim: int
    text: int
    bright: int
    accent: int
    good: int
    warning: int
    bad: int
    band: int
    """The background of an interval around a line."""
    series: Ramp
    """One for each line or group."""
    tints: tuple[Ramp, ...]
    """Backgrounds for each group, from unsure to sure."""
    on_tints: Ramp
    """For each group, an ink that shows on every tint."""
    glow: Ramp
    """Backgrounds for a density, quiet enough for points to show on them."""
    grey: Ramp
    heat: Ramp
    signed: Ramp
    """From -1 through 0 to 1."""
    ascii: bool = False

    @property
    def lettered(self) -> bool:
        """Whether pixels must be told by their glyphs, for want of colour or of half blocks."""
        return self.ascii or not self.colours

    def ink(self, tone: Tone) -> int:
        return int(getattr(self, tone))

    def of_group(self, group: int) -> int:
        return self.series[group % len(self.series)] if group >= 0 else self.dim

    def of_sign(self, value: float) -> int:
        return self.series[1 if value >= 0 else 0]


DARK = Look(
    colours=256,
    ground=233,
    raised=236,
    frame=239,
    dim=245,
    text=252,
    bright=231,
    accent=141,
    good=114,
    warning=221,
    bad=203,
    band=17,
    series=(75, 215, 114, 177, 204, 80, 227, 147, 180, 252),
    tints=tuple(
        (234, 237, *hues)
        for hues in (
            (23, 24, 25),
            (58, 94, 130),
            (22, 22, 28),
            (53, 54, 91),
            (52, 89, 125),
            (23, 29, 30),
            (58, 58, 100),
            (17, 60, 61),
            (52, 95, 131),
            (239, 241, 243),
        )
    ),
    on_tints=(117, 222, 157, 219, 218, 123, 229, 189, 223, 255),
    glow=(233, 234, 235, 236, 237, 238, 239, 60, 60, 61, 61, 97),
    grey=(16, *range(233, 256, 2), 231),
    heat=(16, 234, 236, 238, 95, 131, 173, 209, 215, 222, 230),
    signed=(117, 75, 39, 33, 32, 25, 24, 236, 234, 236, 94, 130, 166, 172, 208, 214, 221),
)
LIGHT = Look(
    colours=256,
    ground=255,
    raised=252,
    frame=249,
    dim=242,
    text=236,
    bright=16,
    accent=91,
    good=28,
    warning=130,
    bad=160,
    band=153,
    series=(26, 166, 28, 127, 161, 30, 136, 61, 94, 238),
    tints=tuple(
        (231, *hues)
        for hues in (
            (195, 153, 117, 111),
            (230, 223, 222, 215),
            (194, 157, 151, 114),
            (225, 183, 183, 177),
            (224, 218, 218, 211),
            (195, 159, 123, 80),
            (230, 229, 228, 185),
            (189, 189, 147, 141),
            (230, 187, 181, 180),
            (254, 252, 250, 248),
        )
    ),
    on_tints=(19, 124, 22, 90, 125, 23, 58, 55, 52, 16),
    glow=(231, 255, 254, 189, 189, 183, 183, 147, 141),
    grey=DARK.grey[::-1],
    heat=(231, 230, 223, 222, 215, 209, 208, 166, 130, 88, 52),
    signed=(18, 19, 26, 33, 75, 117, 153, 195, 231, 230, 223, 222, 215, 208, 166, 130, 88),
)
BASIC = Look(
    colours=16,
    ground=0,
    raised=4,
    frame=8,
    dim=7,
    text=7,
    bright=15,
    accent=13,
    good=10,
    warning=11,
    bad=9,
    band=4,
    series=(14, 11, 10, 13, 9, 12, 15),
    tints=tuple((0, tint, tint) for tint in (4, 1, 2, 5, 3, 6, 8)),
    on_tints=(14, 11, 10, 13, 9, 12, 15),
    glow=(0, 4, 4, 5),
    grey=(0, 8, 7, 15),
    heat=(0, 8, 1, 3, 11, 15),
    signed=(14, 12, 4, 0, 1, 3, 11),
)


def look_for(color_system: str | None, *, light: bool = False, ascii: bool = False) -> Look:
    """The look that suits one of Rich's colour systems; None for no colour."""
    if color_system in ("256", "truecolor"):
        return replace(LIGHT if light else DARK, ascii=ascii)
    return replace(BASIC, colours=16 if color_system else 0, ascii=ascii)
