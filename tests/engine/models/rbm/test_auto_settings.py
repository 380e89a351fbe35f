import numpy as np

from reverie.engine import train
from reverie.engine.settings import resolve


def test_large_pictures_get_long_chains_unless_the_run_is_cut_short_or_is_costly(tmp_path):
    pictures = np.random.default_rng(0).integers(0, 2, (120, 16, 16))
    run = train("rbm", pictures, settings={"model.ais_chains": 0}, epochs=1, out=tmp_path / "run")
    assert run.settings.model.cd_steps == 1

    def cd_steps(given):
        settings = resolve("rbm", given)
        return settings.model.tailor(settings, run.attach_data())["model.cd_steps"]

    assert cd_steps({}) == 10
    assert cd_steps({"model.hidden": 5000}) == 5
    assert cd_steps({"model.method": "pcd"}) == cd_steps({"train.max_seconds": 5}) == 1
    assert cd_steps({"model.cd_schedule": [1, 3]}) == 1
