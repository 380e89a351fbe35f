"""A user's function as a listener to the log."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from reverie.engine.errors import InputError
from reverie.engine.training.request import Listener


class Callback:
    """An exception in the function stops the run at a checkpoint, and is held until then."""

    def __init__(self, function: Listener | None) -> None:
        if function is not None and not callable(function):
            raise InputError(f"callback must be a function of one record; got {function!r}.")
        self._function = function
        self._fault: BaseException | None = None

    def __call__(self, record: Mapping[str, Any]) -> bool:
        """Returns whether the run may go on."""
        if self._function is None or self._fault:
            return True
        try:
            answer = self._function(deepcopy(record))
        except BaseException as fault:
            self._fault = fault
            return False
        return answer is not False and answer is not np.False_

    def raise_fault(self, run: Path | None) -> None:
        if self._fault:
            self._fault.add_note(f"The callback raised this. The run was stopped, and is kept in {run}.")
            raise self._fault
