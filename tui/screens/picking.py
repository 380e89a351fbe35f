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
        elif not self.reveal():
            self.tell("That key chooses within a view of the net or of its rule, and none is in sight.")

    def reveal(self) -> bool:
        """Turn to the net and its rule, unless a pane shows one already. Returns whether the model has them."""
        found = False
        for pane, name in ((self.states, "network"), (self.weights, "rule")):
            if tab := next((tab for tab in pane.tabs if tab.name == name), None):
                found = True
                if not any(isinstance(pane.views.get(shown), Diagram | Derivation) for shown in pane.wanted()):
                    pane.choose(tab)
        return found

    def picking_hints(self) -> list[tuple[str, str]]:
        pick = self.pick if self.control.paused or self.snapshot.status != "running" else None
        if not pick:
            return []
        weight = [("j k", "weight")] if pick.shapes[0][0] > 1 else []
        return [*weight, ("f", "case")] if pick.cases > 1 else weight
