"""Textual's own widgets, in the colours of the panes."""

from rich.color import Color
from textual.theme import Theme

from reverie.tui.drawing.look import Look


def theme_for(look: Look) -> Theme:
    """Every colour is one of the palette's, so none collapses to black or navy in 256 colours."""
    names = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")

    def css(number: int) -> str:
        if not look.colours:
            return "ansi_default"
        if number < 16:
            return f"ansi_{'bright_' * (number // 8)}{names[number % 8]}"
        return Color.from_ansi(number).get_truecolor().hex

    dark = look.bright != 16
    ground = css(look.ground)
    raised = css(look.raised)
    text = css(look.text)
    plain = "none" if look.colours else "reverse"
    return Theme(
        name="dark" if dark else "light",
        dark=dark,
        ansi=look.colours < 256,
        primary=css(look.accent),
        accent=css(look.accent),
        foreground=text,
        background=ground,
        surface=ground,
        panel=raised,
        success=css(look.good),
        warning=css(look.warning),
        error=css(look.bad),
        variables={
            "ansi-background": ground,
            "ansi-foreground": text,
            "border": css(look.accent),
            "border-blurred": css(look.frame),
            "text-disabled": css(look.dim),
            "block-cursor-background": raised,
            "block-cursor-foreground": css(look.bright),
            "block-cursor-text-style": plain,
            "input-cursor-background": text,
            "input-cursor-foreground": ground,
            "input-cursor-text-style": plain,
            "input-selection-background": raised,
        },
    )
