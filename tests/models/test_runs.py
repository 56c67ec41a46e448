"""What a run promises: the same weights however it is split, stopped or spread over processes."""

import csv
import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState
from filelock import FileLock
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from cosodkit_models import (
    GroupDataset,
    create_model,
    evaluate,
    group_loader,
    load_checkpoint,
    predict,
    train,
)
from cosodkit_models.processes import processes
from cosodkit_models.training.run_folder import RunFolder
from cosodkit_models.training.stepper import Stepper
from tests.pictures import TINY, make_data_folder

VALIDATED = TINY | {"train.held_out": 0.34, "train.validate_every": 2}


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def same_weights(one, other):
    assert_close(load_file(one), load_file(other), rtol=0, atol=0)


def command(data, out, settings):
    changes = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    return ["train", "topicnet", f"--data={data}", f"--out={out}", "--device=cpu", *changes]


def test_a_run_that_dies_at_any_write_resumes_to_the_same_files(data_folder, tmp_path, monkeypatch):
    def run(folder, settings=VALIDATED):
        return train("topicnet", data_folder, folder, settings, device="cpu", save_every=0)

    replace, left = Path.replace, [10**6]

    def die_or_replace(scratch, path):
        left[0] -= 1
        if left[0] < 0:
            raise KeyboardInterrupt
        return replace(scratch, path)

    monkeypatch.setattr(Path, "replace", die_or_replace)
    unbroken = run(tmp_path / "unbroken").parent
    writes = 10**6 - left[0]
    assert writes > 15
    for allowed in range(writes):
        folder, left[0] = tmp_path / str(allowed), allowed
        with pytest.raises(KeyboardInterrupt):
            run(folder)
        left[0] = 10**6
        if allowed == 5:
            with pytest.raises(FileExistsError, match="unfinished run of another recipe"):
                run(folder, VALIDATED | {"train.seed": 1})
        run(folder)
        for name in ("model.safetensors", "best.safetensors", "log.csv", "validation.csv"):
            assert (folder / name).read_bytes() == (unbroken / name).read_bytes()


def test_a_run_killed_halfway_through_a_save_resumes(data_folder, tmp_path):
    script = f"""
import os, torch, cosodkit_models
saves = []
def sync_or_die(file):
    saves.append(file)
    if len(saves) == 18:  # each save is four files, each after its record
        os.ftruncate(file, 1000)
        os._exit(9)
os.fsync = sync_or_die
torch.set_num_threads({torch.get_num_threads()})
cosodkit_models.train(
    "topicnet", {str(data_folder)!r}, {str(tmp_path)!r}, {TINY!r}, device="cpu", save_every=0
)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert len(rows(tmp_path / "log.csv")) == 2
    resumed = train("topicnet", data_folder, tmp_path, TINY, device="cpu")
    same_weights(resumed, train("topicnet", data_folder, tmp_path / "whole", TINY, device="cpu"))
    assert not list(tmp_path.glob(".*.partial"))


def test_workers_and_the_order_of_a_folder_change_nothing(data_folder, tmp_path, monkeypatch):
    first = train("deepacg", data_folder, tmp_path / "a", TINY, device="cpu", workers=0)
    listing = Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda folder: reversed(list(listing(folder))))
    second = train("deepacg", data_folder, tmp_path / "b", TINY, device="cpu", workers=2)
    same_weights(first, second)


def test_accumulating_steps_along_the_mean_gradient(data_folder):
    settings = TINY | {"train.accumulate": 3, "train.optimizer": {"name": "sgd", "lr": 0.5}}
    network = create_model("deepacg", overrides=settings, class_names="abc")
    batches = list(group_loader(GroupDataset(data_folder), network.recipe))
    assert len(batches) == 3 * network.recipe.train.steps
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    loss = sum(sum(network.compute_losses(*batch).values()) for batch in batches[:3]) / 3
    gradients = torch.autograd.grad(loss, weights)
    expected = [weight - 0.5 * each for weight, each in zip(weights, gradients, strict=True)]
    with processes("cpu") as accelerator:
        row = Stepper(network, accelerator)(batches[:3], 0)
    assert not AcceleratorState._shared_state
    assert row["loss"] == pytest.approx(loss.item())
    assert_close(weights, expected)


def test_two_processes_train_as_one_that_accumulates(data_folder, tmp_path, request):
    # torchrun gives each process one thread, and the number of threads changes the rounding.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    # Plain SGD, so that the weights' change is the sum of the gradients.
    settings = VALIDATED | {"train.optimizer.name": "sgd", "train.optimizer.lr": 1e-3}
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launch += ["-m", "cosodkit_models"]
    subprocess.run(
        [*launch, *command(data_folder, tmp_path / "two", settings | {"train.accumulate": 2})],
        check=True,
        timeout=300,
        env=os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}),
    )
    settings |= {"train.accumulate": 4}
    one = load_checkpoint(train("topicnet", data_folder, tmp_path / "one", settings, device="cpu"))
    two = load_checkpoint(tmp_path / "two" / "model.safetensors")
    assert two.recipe == one.recipe
    still = settings | {"train.optimizer.lr": 1e-20, "train.backbone_lr": 1e-20, "train.steps": 1}
    start = load_checkpoint(train("topicnet", data_folder, tmp_path / "start", still))
    start, one, two = (
        torch.cat([weight.flatten() for weight in each.parameters()]) for each in (start, one, two)
    )
    assert (two - one).norm() < 1e-4 * (one - start).norm()
    for name, key in (("log.csv", "loss"), ("validation.csv", "mae")):
        logs = [[float(row[key]) for row in rows(tmp_path / run / name)] for run in ("one", "two")]
        assert logs[1] == pytest.approx(logs[0], rel=1e-4)


@pytest.mark.parametrize("best_by", ["s_measure", "mae"])
def test_validation_gives_the_figures_of_predict_and_evaluate(best_by, data_folder, tmp_path):
    settings = VALIDATED | {"train.steps": 7, "train.best_by": best_by, "train.optimizer.lr": 1e-2}
    run = train("deepacg", data_folder, tmp_path / "run", settings).parent
    assert load_checkpoint(run / "model.safetensors").class_names == ["blue", "red"]
    table = [{key: float(row[key]) for key in row} for row in rows(run / "validation.csv")]
    assert [row.pop("step") for row in table] == [2, 4, 6, 7]
    best = (min if best_by == "mae" else max)(table, key=lambda row: row[best_by])
    for name, row in (("model", table[-1]), ("best", best)):
        predict(data_folder / "images" / "green", tmp_path / name, run / f"{name}.safetensors")
        scores = evaluate(tmp_path / name, data_folder / "masks" / "green")
        assert {key: scores[key] for key in row} == pytest.approx(row, abs=1e-12)
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    logged = [float(row["loss"]) for row in rows(run / "log.csv")]
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(logged)
    assert [event.step for event in events.Scalars("validation/mae")] == [2, 4, 6, 7]


def test_validating_leaves_the_weights_alone(data_folder, tmp_path):
    often, once = (
        train(
            "topicnet",
            data_folder,
            tmp_path / str(every),
            VALIDATED | {"train.validate_every": every},
            device="cpu",
        )
        for every in (1, 100)
    )
    same_weights(often, once)


def test_a_loss_that_is_not_finite_spares_the_last_good_weights(data_folder, tmp_path):
    settings = TINY | {"train.optimizer": {"name": "sgd", "lr": 1e30}}
    with pytest.raises(FloatingPointError, match=r"losses.\w+ is (nan|inf) at step 2"):
        train("deepacg", data_folder, tmp_path, settings, save_every=0)
    assert not (tmp_path / "model.safetensors").exists()
    assert load_checkpoint(tmp_path / "last.safetensors")(torch.rand(2, 3, 9, 9)).isfinite().all()


def test_a_gradient_that_is_not_finite_stops_before_the_update(data_folder):
    network = create_model("deepacg", overrides=TINY, class_names="abc")
    next(network.steps.parameters()).register_hook(lambda gradient: gradient * torch.nan)
    batch = next(group_loader(GroupDataset(data_folder), network.recipe))
    with (
        processes("cpu") as accelerator,
        pytest.raises(FloatingPointError, match="gradient is nan"),
    ):
        Stepper(network, accelerator)([batch], 0)
    assert all(weight.isfinite().all() for weight in network.parameters())


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_follows_the_float32_run(precision, data_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("cosodkit_models.devices.has_bfloat16", lambda _: True)
    losses = []
    for each in ("float32", precision):
        settings = TINY | {"train.precision": each, "train.steps": 1}
        run = train("deepacg", data_folder, tmp_path / each, settings).parent
        losses.append(float(rows(run / "log.csv")[0]["loss"]))
    assert losses[0] != losses[1]
    assert losses[1] == pytest.approx(losses[0], rel=0.03)


def test_a_folder_in_use_is_refused(data_folder, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(FileExistsError, match="Another run is now"):
        train("deepacg", data_folder, tmp_path, TINY, overwrite=True)


def test_sets_in_their_own_layouts_mix_and_namesakes_never_meet(data_folder, tmp_path):
    for kind, name in (("images", "Image"), ("masks", "GroundTruth")):
        shutil.copytree(data_folder / kind / "red", tmp_path / name / "red")
        (tmp_path / name / "lone").mkdir()
        shutil.copy(data_folder / kind / "blue" / "0.png", tmp_path / name / "lone")
    dataset = GroupDataset(data_folder, (tmp_path / "Image", tmp_path / "GroundTruth"))
    assert dataset.class_names == ["blue", "green", "red", "lone", "red"]
    many = TINY | {"train.groups": 9, "train.steps": 20}
    batches = list(group_loader(dataset, create_model("topicnet", overrides=many).recipe))
    assert {tuple(sorted(batch.labels.tolist())) for batch in batches} == {
        (0, 1, 2, 3),
        (0, 1, 3, 4),
    }
    random = np.random.default_rng(0)
    assert {dataset.other_class(2, random) for _ in range(50)} == {0, 1, 3}
    assert [part.class_names for part in dataset.split(0.25)] == [
        ["blue", "green", "lone"],
        ["red", "red"],
    ]
    assert (
        load_checkpoint(
            train("topicnet", dataset, tmp_path / "run", TINY | {"train.groups": 4})
        ).class_names
        == dataset.class_names
    )


def test_the_training_size_is_only_for_training(data_folder):
    network = create_model("deepacg", overrides=TINY | {"train.image_size": 32}, class_names="abc")
    sides = []
    network.backbone.register_forward_pre_hook(lambda _, given: sides.append(given[0].shape[-1]))
    batch = next(group_loader(GroupDataset(data_folder), network.recipe))
    network.compute_losses(*batch)
    network(batch.images)
    assert (batch.images.shape[-1], sides) == (32, [32, 48])


def test_overwriting_starts_again_on_other_files_or_a_damaged_state(
    data_folder, tmp_path, monkeypatch
):
    other, out = make_data_folder(tmp_path / "other", seed=1), tmp_path / "run"
    clean = train("deepacg", other, tmp_path / "clean", TINY, device="cpu")
    for damaged in (False, True):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(RunFolder, "finish", lambda *_: 1 / 0)
            train("deepacg", data_folder, out, TINY, device="cpu", save_every=0, overwrite=True)
        if damaged:
            (out / "resume.pt").write_bytes((out / "resume.pt").read_bytes()[:5000])
            with pytest.raises(ValueError, match=r"resume.pt is damaged"):
                train("deepacg", other, out, TINY)
        same_weights(train("deepacg", other, out, TINY, device="cpu", overwrite=True), clean)


def test_a_damaged_held_out_picture_is_found_before_training(data_folder, tmp_path):
    picture = shutil.copytree(data_folder, tmp_path / "data") / "images/green/0.png"
    picture.write_bytes(picture.read_bytes()[:-300])
    with pytest.raises(ValueError, match=r"Cannot read .*0.png"):
        train("deepacg", tmp_path / "data", tmp_path / "run", VALIDATED)
    assert not (tmp_path / "run").exists()


def test_flat_sets_are_classes_of_their_own(data_folder):
    sets = [
        (data_folder / "images" / name, data_folder / "masks" / name) for name in ("red", "blue")
    ]
    batch = next(group_loader(GroupDataset(*sets), create_model("topicnet", overrides=TINY).recipe))
    assert sorted(batch.labels.tolist()) == [0, 1]


@pytest.fixture
def stopped(data_folder, tmp_path, monkeypatch):
    """A copy of the data, and a function that carries on the run that was stopped on it."""
    data = shutil.copytree(data_folder, tmp_path / "data")

    def run(data=data, **options):
        return train("deepacg", data, tmp_path / "run", VALIDATED, save_every=0, **options)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RunFolder, "finish", lambda *_: 1 / 0)
        run()
    return data, run


def test_a_run_carries_on_with_changed_data_only_when_told_to(stopped, tmp_path):
    data, run = stopped
    mask = data / "masks/red/0.png"
    mask.write_bytes(mask.read_bytes()[:-1] + b"\0")  # of the same name and size
    for kind in ("images", "masks"):
        (data / kind / "blue/0.png").rename(data / kind / "blue/9.png")
    with pytest.raises(ValueError, match="data has changed") as error:
        run()
    for text in ("images/blue/0.png was removed", "9.png was added", "masks/red/0.png was changed"):
        assert text in str(error.value)
    run(accept_changed_data=True)
    (change,) = json.loads((tmp_path / "run/run.json").read_text())["data_changes"]
    assert (change["after_step"], len(change["changes"])) == (3, 5)


def test_a_run_names_its_data_which_may_be_moved(stopped, tmp_path):
    data, run = stopped
    before = json.loads((tmp_path / "run/run.json").read_text())
    assert before["data"] == [{"images": str(data / "images"), "masks": str(data / "masks")}]
    assert (before["images"], before["held_out"]) == (12, ["green"])
    run(data.rename(tmp_path / "moved"))
    after = json.loads((tmp_path / "run/run.json").read_text())
    assert (after["data_sha256"], after["data_changes"]) == (before["data_sha256"], [])


def test_a_state_with_a_zeroed_stretch_is_not_carried_on(stopped, tmp_path):
    content = bytearray((tmp_path / "run/resume.pt").read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = bytes(4096)
    (tmp_path / "run/resume.pt").write_bytes(content)
    with pytest.raises(ValueError, match=r"resume.pt is damaged"):
        stopped[1]()


def test_a_note_in_a_stopped_runs_log_is_not_lost(stopped, tmp_path):
    with (tmp_path / "run/log.csv").open("a") as file:
        file.write("my note")
    with pytest.raises(ValueError, match=r"log.csv was not written by this command, or was edited"):
        stopped[1]()
    (tmp_path / "run/log.csv").rename(tmp_path / "run/notes.csv")
    stopped[1]()
    assert len(rows(tmp_path / "run/log.csv")) == 4


@pytest.mark.parametrize("trouble", ["held open", "edited"])
def test_a_log_that_cannot_be_replaced_stops_no_run(trouble, data_folder, tmp_path, monkeypatch):
    replace, log = Path.replace, tmp_path / "log.csv"

    def troubled(scratch, path):
        if trouble == "held open" and path == log and log.exists():
            raise PermissionError(13, "Access is denied")  # as on Windows
        if trouble == "edited" and path.name == "run.json":
            log.write_text("my note")
        return replace(scratch, path)

    monkeypatch.setattr(Path, "replace", troubled)
    assert train("deepacg", data_folder, tmp_path, TINY, save_every=0).is_file()
    assert len(rows(tmp_path / "log-2.csv")) == 4
    assert (log.read_text() == "my note") == (trouble == "edited")


def test_without_bfloat16_hardware_no_product_uses_it(data_folder, tmp_path, monkeypatch):
    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            result = operation(*arguments, **options or {})
            if operation.__name__.partition(".")[0] in ("addmm", "mm", "bmm", "convolution"):
                seen.add(result.dtype)
            return result

    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx2")
    seen, settings = set(), {"train.precision": "bfloat16", "train.optimizer.name": "muon"}
    settings |= {"train.steps": 1, "train.cached_views": 1, "backbone.train": "none"}
    with Products():
        train("deepacg", data_folder, tmp_path, TINY | settings, device="cpu")
    assert seen == {torch.float32}
