"""The CUDA path, on a real GPU where there is one, and on a pretended one everywhere."""

import io
import re
import sys
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from unittest import mock

import pytest
import torch
from torch.cuda import jiterator

from reverie.engine import InputError, ReverieWarning, TrainingError, load, resume, sweep, train
from reverie.engine.backend import devices, dispatch
from reverie.engine.backend.cuda import trial
from reverie.engine.backend.cuda.fusion import fused
from reverie.engine.backend.cuda.graphs import Replay, undone
from reverie.engine.backend.cuda.trial import require_sound
from reverie.engine.backend.random import DrawsAhead, Random
from reverie.engine.backend.update import Update
from reverie.engine.contract import GPU_CHECKS, Contract
from reverie.engine.optim.rules import RULES, penalised
from reverie.engine.search import local
from reverie.engine.search.tasks import SweepTask
from reverie.engine.settings import catalogue, resolve
from reverie.engine.sklearn import Classifier
from reverie.engine.training import setup
from reverie.engine.training.batches import BatchLoader
from reverie.engine.training.request import RunRequest
from tests.pretend_gpu import GPU, Graph, counted, pretend_gpu

PRESETS = [info.name for info in catalogue() if not info.name.startswith("paper/")]
LIGHT = {
    "train.batch_size": 16,
    "model.ais_chains": 4,
    "model.ais_temperatures": 8,
    "model.summary_samples": 0,
    "model.importance_samples": 2,
    "model.inference_sweeps": 2,
    "model.leapfrog_steps": 2,
    "model.steps": 2,
    "model.units": 20,
}


def lightened(settings):
    if settings.model.kind == "dbm" and settings.data.source == "digits":  # Its samples would be slow to anneal.
        settings = settings.replace({"data.source": "digits8"})
    if settings.preset.name == "rbm":  # So would these.
        settings = settings.replace({"model.hidden": 12})
    for key, value in LIGHT.items():
        with suppress(InputError):  # This preset has no such setting.
            settings = settings.replace({key: value})
    return settings


@pytest.fixture(params=["pretended", pytest.param("real", marks=pytest.mark.cuda)])
def gpu(request):
    with pretend_gpu() if request.param == "pretended" else nullcontext():
        yield request.param


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset(gpu, preset, tmp_path):
    settings = resolve(preset, {"run.device": "cuda"})
    if gpu == "real":
        contract, checks = Contract(settings, tmp_path), GPU_CHECKS
    else:  # Pretending is slow, and could not fail to repeat.
        contract, checks = Contract(lightened(settings), tmp_path, rows=128), ("agrees", "replays", "shows", "finishes")
    for check in checks:
        getattr(contract, check)()


def test_it_draws_the_cpus_bits(gpu):
    host, there = (Random([7], torch.device(name), torch.float32) for name in ("cpu", "cuda"))
    for _ in range(2):
        assert torch.equal(host.uniform(1000), there.uniform(1000).cpu())


def test_a_run_is_replayed_agrees_with_the_cpu_and_moves_to_it(gpu):
    with mock.patch.object(Replay, "__call__", autospec=True, side_effect=Replay.__call__) as replay:
        there = train("mlp", "digits8", epochs=3, device="cuda")
    assert sum(len(call.args[1]) for call in replay.call_args_list) > 0.7 * there.summary.steps
    host = train("mlp", "digits8", epochs=3, device="cpu")
    assert there.metrics["test"]["loss"] == pytest.approx(host.metrics["test"]["loss"], rel=0.05)
    assert (load(there.path, device="cuda").predict("digits8") == there.predict("digits8")).mean() > 0.99
    assert resume(there.path, epochs=4, device="cpu").summary.device == "cpu"


def test_a_sweep_trains_as_one_stack(gpu):
    settings = {"run.device": "cuda", "train.epochs": 2}
    board = sweep("mlp", {"train.learning_rate": [0.001, 0.01]}, "digits8", settings=settings, gpus=1)
    assert [(trial.summary.status, trial.summary.device[:4]) for trial in board.trials] == [("finished", "cuda")] * 2


def test_a_full_gpu_is_a_clear_error_that_keeps_the_checkpoint(gpu):
    run = train("mlp", "digits8", epochs=1, device="cuda")

    def exhaust(*_):
        if gpu == "pretended":
            raise torch.OutOfMemoryError("CUDA out of memory.")
        torch.empty(1 << 44, device="cuda")

    with mock.patch.object(Replay, "__call__", exhaust), pytest.raises(TrainingError, match=r"(?i)out of.* memory"):
        resume(run.path, epochs=3)
    assert load(run.path).step == run.step
    assert resume(run.path, device="cpu").summary.epochs == 3


def test_auto_leaves_small_steps_on_the_cpu(gpu):
    assert train("mlp", "moons", epochs=1).summary.device == "cpu"
    assert train("rbm", settings={"model.ais_chains": 0}, epochs=1).summary.device.startswith("cuda")


def test_auto_knows_what_cannot_be_a_graph():
    with pretend_gpu(), mock.patch.dict(devices.WORK_FOR_A_GPU, {True: 1, False: 1e30}):
        trainer = setup.new_run(RunRequest(resolve("lstm")))
        trainer.unlock()
        assert trainer.model.device.type == "cpu"
        board = sweep("perceptron", {"run.seed": [0]}, settings={"train.epochs": 1})
        assert board.trials[0].summary.device == "cpu"


@pytest.mark.parametrize("preset", ["mlp", "rbm", "cnn"])
def test_resuming_crosses_graphs(gpu, preset, tmp_path):
    settings = lightened(resolve(preset, {"run.device": "cuda", "data.source": "digits8"}))
    devices.choose_device("cuda")  # Its trial replays a graph too.
    with mock.patch.object(Replay, "__call__", autospec=True, side_effect=Replay.__call__) as replay:
        Contract(settings, tmp_path, rows=256).resumes()
    assert replay.call_count == 3 + 2  # Without the stop, and then one on each side of it.


@pytest.mark.parametrize("optimizer", RULES)
def test_every_rule_is_fused_and_agrees(gpu, optimizer):
    rule, count = RULES[optimizer]
    weights = []
    for device in ("cpu", "cuda"):
        w, g, *memories = (torch.linspace(-1, 1 + i, 64, device=device) * (i < 2) for i in range(2 + count))
        rates, steps = torch.tensor([[0.1, 0.9, 0.01, 0.02]], device=device), torch.zeros(1, device=device)
        update = Update(rule, penalised, w, g, memories, rates, steps, [(slice(0, 48), True), (slice(48, 64), False)])
        with dispatch.kernels(device == "cuda"):
            for _ in range(3):
                with counted() as ledger:
                    update()
                g.copy_(g.roll(9))
        assert len(ledger.launches) <= 5
        weights.append(w.cpu())
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-4)


def test_an_equation_with_no_form_in_c_runs_as_written(gpu):
    x = torch.linspace(-1, 1, 6).view(2, 3)
    for equation in (
        lambda x: (2 * x).softmax(-1) + 1,
        lambda x: (x + 1) / x.shape[1],
        lambda x: torch.add(x, x, alpha=3) + 1,
        lambda x: x * ((x > -0.5) & (x < 0.5)),
    ):
        torch.testing.assert_close(fused(equation)(x.to("cuda")).cpu(), equation(x))


def test_draws_made_ahead_are_those_made_in_turn(gpu):
    def draws(random, out, aside):
        out[0].copy_(random.uniform(2, 5))
        with random.aside() if aside else nullcontext():
            out[1].copy_(random.integers(1000, 2, 5))
        out[2].copy_(random.uniform(2, 5))

    host, there = (Random([7, 8], torch.device(name), torch.float32) for name in ("cpu", "cuda"))
    expected, found = torch.zeros(3, 2, 5), torch.zeros(3, 2, 5, device="cuda")
    replay = Replay(lambda _: draws(there, found, False), found, [there.state], there)
    for _ in range(2):
        draws(host, expected, False)
        replay(found)
        assert torch.equal(expected, found.cpu())
    assert not DrawsAhead(there, lambda: draws(there, found, True))._jumps


def test_autograd_can_keep_one_draw_while_the_next_is_made(gpu):
    def gradient(random, out):
        w = torch.ones_like(out, requires_grad=True)
        y = random.around(w * random.normal(4) * random.normal(4))
        out.copy_(torch.autograd.grad(y.sum(), w)[0])

    host, there = (Random([7], torch.device(name), torch.float32) for name in ("cpu", "cuda"))
    expected, found = torch.zeros(4), torch.zeros(4, device="cuda")
    gradient(host, expected)
    with undone([there.state]):
        ahead = DrawsAhead(there, lambda: gradient(there, found))
    with ahead.drawn():
        gradient(there, found.zero_())
    torch.testing.assert_close(found.cpu(), expected)


@pytest.mark.parametrize(
    ("preset", "changes", "most"),
    [
        ("rbm", {"model.cd_steps": 1}, 30),
        ("rbm", {}, 90),
        ("mlp", {}, 30),
        ("mlp", {"train.optimizer": "adam"}, 30),
        ("cnn", {}, 60),
    ],
)
def test_launches_in_a_step(preset, changes, most):
    """The preset's own step on its own data, with all that a graph does once shared among its steps."""
    with pretend_gpu():
        small = {"run.device": "cuda", "model.hidden": {"rbm": 16, "mlp": [16, 16], "cnn": [16]}[preset]}
        small |= {"model.channels": [2, 2]} if preset == "cnn" else {}
        trainer = setup.new_run(RunRequest(resolve(preset, changes | small)))
        trainer.unlock()
        loader = trainer.plan.loader
        loader.replay(0)
        with counted() as ledger:
            loader.replay(loader.stride)
    assert not ledger.waits
    assert most / 2 < len(ledger.launches) / loader.stride <= most


@pytest.mark.parametrize("preset", ["gmm", "kmeans"])
def test_an_iteration_of_every_restart_waits_once(preset):
    with pretend_gpu():
        changes = {"run.device": "cuda", "model.components": 3, "model.restarts": 4}
        trainer = setup.new_run(RunRequest(resolve(preset, changes)))
        trainer.take_step()
        trainer.unlock()
        with counted() as ledger:
            list(trainer.plan.stage.phases(trainer.plan.loader.batch(1)))
            trainer.plan.stage.done()
    assert ledger.waits == ["tolist"]


def failing(message):
    def graph():
        raise RuntimeError(message)

    return mock.patch.object(torch.cuda, "CUDAGraph", graph)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda: failing("CUDA error: no kernel image is available for execution"), r"no kernels.*sm_75.*Install"),
        (lambda: failing("CUDA error: out of memory"), "memory is full.*nvidia-smi"),
        (lambda: mock.patch.object(Graph, "replay"), "wrong answers.*driver"),
    ],
)
def test_a_gpu_that_fails_its_trial(fault, reason, reverie):
    small = ["mlp", "--data", "moons", "--epochs", 1]
    with pretend_gpu(), fault(), mock.patch.dict(devices.WORK_FOR_A_GPU, {True: 1}):
        auto, asked = reverie("run", *small, "--json"), reverie("run", *small, "--device", "cuda")
        swept = reverie("sweep", *small, "--seeds", 2, "--threads", devices.allowed_cpus())
    assert (auto.status, auto.json["device"]) == (0, "cpu")
    assert re.search(f"Using the CPU.*{reason}", " ".join(auto.json["remarks"]))
    assert swept.status == 0 and "Using the CPU" in swept.out + swept.err
    assert asked.status == 2 and re.search(f"{reason}.*--device cpu", asked.err)


def test_a_run_opens_only_one_of_several_gpus():
    with (
        pretend_gpu(),
        mock.patch.object(devices, "free_gpus", side_effect=[[0, 1], [1, 0]]),
        mock.patch.object(trial, "require_sound", return_value="") as tried,
    ):
        setup.new_run(RunRequest(resolve("perceptron", {"run.device": "cuda"}))).unlock()
    assert {call.args[0] for call in tried.call_args_list} == {GPU}


def test_an_estimator_says_why_it_takes_the_cpu():
    with (
        pretend_gpu(),
        failing("CUDA error: out of memory"),
        mock.patch.dict(devices.WORK_FOR_A_GPU, {True: 0, False: 0}),
        pytest.warns(ReverieWarning, match="Using the CPU.*full"),
    ):
        Classifier("perceptron", epochs=1).fit([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1])


def test_a_sweep_that_leaves_the_gpu_reads_piped_data_once(reverie, monkeypatch):
    rows = "x,y\n" + "".join(f"{(7 * i) % 41 / 10},{'ab'[(7 * i) % 41 > 20]}\n" for i in range(40))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(rows.encode())))
    in_one_process = "--threads", devices.allowed_cpus()
    with pretend_gpu():
        outcome = reverie("sweep", "perceptron", "--data", "-", "--epochs", 1, "--seeds", 2, *in_one_process)
    assert outcome.status == 0, outcome.err


def test_a_sweep_gives_its_other_processes_the_spare_gpus():
    def only_1(device):
        if device.index != 1:
            raise trial.UnusableGPUError("its memory is full")

    with (
        pretend_gpu(),
        mock.patch.object(devices, "free_gpus", lambda: [0, 1, 2, 3, 4]),
        mock.patch.object(trial, "require_sound", only_1),
        mock.patch.object(local, "run_tasks") as run_tasks,
    ):
        sweep("mlp", {"run.seed": [0, 1, 2]}, "moons", gpus=3)
    assert run_tasks.call_args.args[-1] == [[1], [0, 3], [2, 4]]


def test_a_process_whose_gpus_fail_leaves_its_tasks_to_the_others(capfd):
    assert local._first_usable(["cuda:98", "cpu"]) == "cpu"
    waiting = deque([SweepTask([], [])])
    local._Worker(waiting, ["cuda:99"], 1).join()
    assert len(waiting) == 1
    assert re.search("cuda:98.*goes on without it.\n.*cuda:99.*goes on without it", capfd.readouterr().err)


def test_a_gpu_that_cannot_fuse_trains_without(reverie):
    broken = mock.patch.object(jiterator._JittedFunction, "__call__", side_effect=RuntimeError("nvrtc: error"))
    with pretend_gpu(), broken:
        result = reverie("run", "mlp", "--data", "digits8", "--epochs", 1, "--device", "cuda", "--json").json
    assert result["device"] == "cuda:0" and "nvrtc" in " ".join(result["remarks"])


def test_auto_takes_the_cpu_for_a_model_that_does_not_fit(reverie):
    def build(replicas, data, device=devices.CPU, real=setup.build_model):
        if device.type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(replicas, data)

    with (
        pretend_gpu(),
        mock.patch.dict(devices.WORK_FOR_A_GPU, {True: 1}),
        mock.patch.object(setup, "build_model", build),
    ):
        result = reverie("run", "mlp", "--data", "moons", "--epochs", 1, "--json").json
    assert result["device"] == "cpu" and "do not fit" in " ".join(result["remarks"])


def test_a_stack_that_does_not_fit_is_halved_and_leaves_nothing_behind():
    models, sizes = [], []

    def replay(loader, step, real=BatchLoader.replay):
        if step == loader.stride:
            assert not any(model() for model in models), "An earlier stack is still in memory"
            models.append(weakref.ref(loader._model))
            sizes.append(loader._model.replicas)
        if loader._model.replicas > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        real(loader, step)

    settings = {"run.device": "cuda", "train.epochs": 1, "model.hidden": [8]}
    with pretend_gpu(), mock.patch.object(BatchLoader, "replay", replay):
        board = sweep("mlp", {"run.seed": [0, 1, 2, 3, 4]}, "digits8", settings=settings)
    assert [trial.summary.status for trial in board.trials] == ["finished"] * 5
    assert sizes == [5, 3, 2, 1, 2]


def test_a_trusted_gpu_keeps_full_precision(gpu):
    require_sound.cache_clear()
    torch.backends.cudnn.allow_tf32 = True
    devices.choose_device("cuda")
    assert not torch.backends.cudnn.allow_tf32


REFUSED_IN_A_CAPTURE = [
    "x.sum().item()", "bool(x[0])", "x.tolist()", "x.cpu()", "x.nonzero()", "x[x > 0]", "x.unique()", "x[0] = 1.0",
    "x[i] = 1.0", "x[x > 0] = x[:0]", "x[[0]]", "x[i[0]]", "x.new_tensor([1.0])", "x.copy_(torch.ones(2))",
    "torch.ones(2).to(x)", "torch.tensor(1.0, device='cuda')", "torch.linalg.cholesky((x + 1).diag())", "i.bincount()",
    "torch.linalg.eigh(x.diag())", "x.repeat_interleave(i)", "torch.equal(x, x)", "torch.cuda.synchronize()",
]  # fmt: skip
REFUSED_ANYWHERE = ["x + torch.ones(2)", "x[:1].numpy()", "i @ i", "x.data_ptr()", "x.index_add(0, i, x + 0.1)"]
ALLOWED = ["x[:1] = 1.0", "x[x > 0] = 1.0", "x[i] = x + 1", "x * torch.tensor(2.0).item()", "F.one_hot(i, 2)"]


def test_the_pretended_gpu_refuses_what_a_real_one_would():
    with pretend_gpu():
        x, random = torch.zeros(2, device="cuda"), Random([0], GPU, torch.float32)
        names = {"x": x, "i": x.long(), "torch": torch, "F": torch.nn.functional}

        def captured(line):
            return Replay(lambda _: exec(line, names), x, [x], random)

        for line in REFUSED_IN_A_CAPTURE:
            with pytest.raises(RuntimeError, match="capturing"):
                captured(line)
            x.zero_()
        for line in REFUSED_ANYWHERE:
            with pytest.raises((RuntimeError, TypeError), match=r"(?i)cuda|device"):
                exec(line, names)
        for line in ALLOWED:
            captured(line)
        names["step"] = 1
        replay = captured("x.add_(step)")
        names["step"] = 10
        replay(x)
        assert x.cpu().tolist() == [1, 1]


def test_one_thread_waits_for_its_work_while_another_captures():
    with pretend_gpu(), ThreadPoolExecutor(1) as other, torch.cuda.graph(Graph(), None, "thread_local"):
        assert other.submit(lambda: torch.ones(1, device="cuda").is_cuda).result()
        other.submit(devices.wait_for, GPU).result()
        with pytest.raises(RuntimeError, match="whole device"):
            other.submit(torch.cuda.synchronize).result()
