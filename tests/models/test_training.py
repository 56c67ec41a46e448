import json

import pytest
import timm
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from cosodkit_models import (
    create_model,
    evaluate,
    load_checkpoint,
    predict,
    save_checkpoint,
    train,
)
from cosodkit_models.training.fine_tuning import start_from
from cosodkit_models.training.optimization import create_optimizer, set_learning_rates
from tests.pictures import TINY, make_data_folder


@pytest.mark.parametrize("recipe", ["topicnet", "deepacg"])
def test_training_learns_to_mask_new_pictures(recipe, data_folder, tmp_path):
    settings = TINY | {"train.steps": 200, "train.optimizer.lr": 1e-3, "train.groups": 2}
    settings |= {"train.schedule": {"name": "cosine"}}
    model = train(recipe, data_folder, tmp_path / "run", settings)
    unseen = make_data_folder(tmp_path / "unseen", seed=1)
    predict(unseen / "images", tmp_path / "masks", model)
    assert evaluate(tmp_path / "masks", unseen / "masks")["jaccard"] > 0.8
    assert load_checkpoint(model).class_names == ["blue", "green", "red"]
    left = sorted(path.name for path in model.parent.glob("[!.]*"))
    assert left == ["log.csv", "model.safetensors", "run.json", "tensorboard"]


def test_a_finished_run_is_replaced_only_when_asked(data_folder, tmp_path):
    state = torch.get_rng_state()
    first = train("deepacg", data_folder, tmp_path, TINY).read_bytes()
    assert torch.equal(torch.get_rng_state(), state)
    other = TINY | {"train.seed": 1, "train.precision": "bfloat16"}
    with pytest.raises(FileExistsError, match="finished run"):
        train("deepacg", data_folder, tmp_path, other)
    assert train("deepacg", data_folder, tmp_path, other, overwrite=True).read_bytes() != first


@pytest.mark.parametrize(
    ("schedule", "scales"),
    [
        ({"name": "constant", "warmup": 2}, [0.5, 1, 1, 1]),
        ({"name": "step", "every": 2, "factor": 0.1}, [1, 1, 0.1, 0.1]),
        ({"name": "cosine"}, [1, 0.5 + 0.5**1.5, 0.5, 0.5 - 0.5**1.5]),
    ],
)
def test_schedules_scale_both_rates(schedule, scales):
    model = create_model("topicnet", overrides=TINY | {"train.schedule": schedule})
    optimizer = create_optimizer(model)
    held = {weight for group in optimizer.param_groups for weight in group["params"]}
    assert held == {weight for weight in model.parameters() if weight.requires_grad}
    for step, scale in enumerate(scales):
        set_learning_rates(optimizer, model.recipe.train, step)
        rates = [group["lr"] for group in optimizer.param_groups]
        assert rates == pytest.approx([1e-4 * scale, 1e-6 * scale])


@pytest.fixture
def published(monkeypatch):
    """Stands in for timm's hub: pretrained weights follow ``seed``, and downloads are counted."""
    create, hub = timm.create_model, {"seed": 0, "downloads": 0}

    def create_offline(name, pretrained=False, **options):
        if not pretrained:
            return create(name, **options)
        hub["downloads"] += 1
        with torch.random.fork_rng([]):
            torch.manual_seed(hub["seed"])
            return create(name, **options)

    monkeypatch.setattr(timm, "create_model", create_offline)
    return hub


@pytest.mark.parametrize(("rule", "downloads"), [("last_conv", 1), ("none", 2)])
def test_a_checkpoint_gives_the_same_network(rule, downloads, published, tmp_path):
    settings = TINY | {"backbone.train": rule}
    model = create_model("hybrid", None, True, overrides=settings, class_names=["a", "é"]).eval()
    save_checkpoint(model, tmp_path / "model.safetensors")
    loaded, images = load_checkpoint(tmp_path / "model.safetensors"), torch.rand(3, 3, 30, 40)
    assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert_close(loaded(images), model(images), rtol=0, atol=0)
    assert (loaded.recipe, loaded.class_names) == (model.recipe, ["a", "é"])
    assert loaded.recipe.steps["matched"]["epsilon"] == 0.01
    assert published["downloads"] == downloads


def test_a_compiled_network_is_saved_as_a_plain_one(tmp_path):
    model = create_model("deepacg", overrides=TINY)
    expected = model.state_dict()
    model.steps["mask"] = torch.compile(model.steps["mask"])
    save_checkpoint(torch.compile(model), tmp_path / "model.safetensors")
    assert_close(load_checkpoint(tmp_path / "model.safetensors").state_dict(), expected)


@pytest.mark.parametrize(("rule", "downloads"), [("all", 0), ("none", 2)])
def test_fine_tuning_starts_from_all_but_the_classes(
    rule, downloads, published, data_folder, tmp_path, capsys
):
    settings = TINY | {"backbone.train": rule, "backbone.pretrained": True}
    source = create_model("deepacg", overrides=settings, class_names=["a", "b", "c"])
    save_checkpoint(source, first := tmp_path / "first.safetensors")
    published["downloads"] = 0
    still = settings | {"train.optimizer.lr": 1e-12, "train.seed": 5}
    tuned = train("deepacg", data_folder, tmp_path / "run", still, init=first, progress=True)
    assert published["downloads"] == downloads
    assert "trained afresh: steps.scam\n" in capsys.readouterr().err
    before, after = dict(source.named_parameters()), dict(load_checkpoint(tuned).named_parameters())
    moved = {name for name in before if (before[name] - after[name]).abs().max() > 1e-6}
    assert {name.split(".")[1] for name in moved} == {"scam"}
    for change, message in [
        ({"backbone.name": "test_vit"}, "has the backbone"),
        ({"steps.decoder.width": 24}, "steps.decoder in .* does not fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            train("deepacg", data_folder, tmp_path / "other", still | change, init=first)


def test_fine_tuning_finds_a_module_that_only_reuse_calls(tmp_path):
    unused = {"block": "mask_head", "inputs": ["c5"]}
    settings = TINY | {"steps.head": unused, "steps.mask": {"reuse": "head", "inputs": ["edges"]}}
    source = create_model("deepacg", overrides=settings, class_names="ab")
    save_checkpoint(source, first := tmp_path / "first.safetensors")
    network, fresh = start_from(first, source.recipe, "ab")
    assert not fresh
    assert network.steps.head.logits.weight.equal(source.steps.head.logits.weight)


def test_a_backbone_is_left_out_only_if_timm_can_give_it_again(published, tmp_path):
    model = create_model("deepacg", None, True, overrides=TINY | {"backbone.train": "none"})
    save_checkpoint(model, tmp_path / "small.safetensors")
    next(model.backbone.parameters()).add_(1)
    save_checkpoint(model, tmp_path / "whole.safetensors")
    published["seed"] = 1
    assert_close(load_checkpoint(tmp_path / "whole.safetensors").state_dict(), model.state_dict())
    with pytest.raises(ValueError, match="other weights than timm now gives"):
        load_checkpoint(tmp_path / "small.safetensors")


def test_unusable_checkpoints_are_named(tmp_path):
    path = tmp_path / "model.safetensors"
    save_checkpoint(create_model("deepacg", overrides=TINY), path)
    tensors, whole = {k: v.clone() for k, v in load_file(path).items()}, path.read_bytes()
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["cosodkit"])

    def check(message):
        with pytest.raises(ValueError, match=message):
            load_checkpoint(path)

    path.write_bytes(whole[:-100])
    check("cut off")
    save_file(tensors, path)
    check("not a cosodkit checkpoint")
    save_file(tensors, path, {"cosodkit": json.dumps(header | {"format": 99})})
    check("has format 99")
    tensors.popitem()
    del header["checksum"]
    save_file(tensors, path, {"cosodkit": json.dumps(header)})
    check("do not fit its recipe")


def test_without_a_network_a_local_backbone_file_serves(published, tmp_path, monkeypatch):
    settings = TINY | {"backbone.train": "none", "backbone.name": "test_vit"}
    model = create_model("default", None, True, overrides=settings)
    save_checkpoint(model, tmp_path / "model.safetensors")
    save_file(timm.create_model("test_vit", True).state_dict(), tmp_path / "vit.safetensors")
    monkeypatch.undo()

    def offline(*_, **__):
        raise LocalEntryNotFoundError("offline")

    monkeypatch.setattr("timm.models._hub.hf_hub_download", offline)
    with pytest.raises(OSError, match=r"huggingface.co/timm/test_vit.*--backbone-weights FILE"):
        load_checkpoint(tmp_path / "model.safetensors")
    loaded = load_checkpoint(tmp_path / "model.safetensors", tmp_path / "vit.safetensors")
    assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_recipe_whose_output_no_loss_reaches_is_refused(data_folder, tmp_path):
    with pytest.raises(ValueError, match="No loss depends on the output"):
        train("deepacg", data_folder, tmp_path, TINY, ["losses.iou", "losses.wbce"])
