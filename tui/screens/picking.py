"""The keys that choose the weight and the case that a diagram and its rule follow."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

from textual.binding import Binding, BindingType

from reverie.engine.views import Derivation, Diagram, Pick
from reverie.tui.screens.watching import Watching

_RULE = Binding.Group("Following the rule")


class Picking(Watching):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "pick_weight(1)", "Choose the next weight, or the last", key_display="j k", group=_RULE),
        Binding("k", "pick_weight(-1)"),
        Binding("J", "pick_unit(1)", "Choose a weight into another unit", key_display="J K", group=_RULE),
        Binding("K", "pick_unit(-1)"),
        Binding("L", "pick_layer(1)", "Choose a weight of the next layer", group=_RULE),
        Binding("f", "pick_case(1)", "Follow the batch's next case, or the last", key_display="f F", group=_RULE),
        Binding("F", "pick_case(-1)"),
    ]

    @property
    def pick(self) -> Pick | None:
        """The choice as it now stands, if a view in sight has one. The view may have yet to catch up with it."""
        shown = (pane.views.get(name) for pane in self.panes if pane.display for name in pane.wanted())
        pick = next((view.pick for view in shown if isinstance(view, Diagram | Derivation) and view.pick), None)
        focus = self.control.focus
        return pick if not pick or None in (focus.source, focus.case) else Pick.of(focus, pick.shapes, pick.cases)

    def action_pick_weight(self, by: int) -> None:
        self._move(lambda pick: pick.next_weight(by))

    def action_pick_unit(self, by: int) -> None:
        self._move(lambda pick: pick.next_unit(by))

    def action_pick_layer(self, by: int) -> None:
        self._move(lambda pick: replace(pick, layer=pick.layer + by))

    def action_pick_case(self, by: int) -> None:
        self._move(lambda pick: replace(pick, case=pick.case + by))

    def _move(self, move: Callable[[Pick], Pick]) -> None:
        if pick := self.pick:
            self.control.pick(move(pick).focus)
            self.hurry()
        else:
            self.tell("That key chooses within the network and rule views, and neither is in sight.")
