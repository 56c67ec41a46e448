"""Scenes, group sampling and the feature cache, on shapes whose colour is their class."""

import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch.testing import assert_close

from cosodkit_models import GroupDataset, create_model, group_loader, load_recipe, train
from cosodkit_models.model.backbone import Backbone
from cosodkit_models.progress import progress_bar
from cosodkit_models.recipe.schema import RecipeError
from cosodkit_models.training import feature_cache, kinship
from tests.pictures import GROUPS, TINY, draw

COLORS = torch.tensor([color for _, color in GROUPS.values()]) / 255
FROZEN = TINY | {"backbone.train": "none", "train.cached_views": 2, "train.augmentation.flip": 0.5}


def batches(folder, overrides, **options):
    recipe = load_recipe("deepacg", TINY | {"image_size": 96, "train.steps": 12} | overrides)
    return list(group_loader(GroupDataset(folder), recipe, **options))


def painted(batch):
    """Return, for each image, where each class's colour is: (N, class, H, W)."""
    return (batch.images[:, None] - COLORS[:, :, None, None]).norm(dim=2) < 0.3


def image_labels(batch):
    return batch.labels.repeat_interleave(torch.tensor(batch.group_sizes))


@pytest.mark.parametrize("kind", ["collage", "transplant", "distractors"])
def test_other_classes_objects_are_in_the_scene_and_not_in_the_target(kind, data_folder):
    for batch in batches(data_folder, {"train.augmentation": {kind: 1.0, "flip": 0.5}})[:3]:
        colors = painted(batch)
        own = colors[torch.arange(len(colors)), image_labels(batch)]
        assert (own != batch.targets[:, 0]).float().mean() < 0.005
        assert (colors.any(1) != batch.objects[:, 0]).float().mean() < 0.01
        assert (batch.objects - batch.targets).mean() > 0.01
        assert batch.targets.flatten(1).any(1).all()


def test_copies_add_to_the_target(data_folder):
    plain, more = (batches(data_folder, {"train.augmentation.copies": p})[0] for p in (0.0, 1.0))
    assert more.targets.mean() > 1.1 * plain.targets.mean()
    assert torch.equal(more.targets, more.objects)


def test_strangers_have_empty_targets_and_stay_under_a_third(data_folder):
    strangers = 0
    for batch in batches(data_folder, {"train.absent": 0.25, "train.group_size": 5}):
        empty = ~batch.targets.flatten(1).any(1)
        assert torch.equal(empty, painted(batch).sum((2, 3)).argmax(1) != image_labels(batch))
        assert all(3 * group.sum() < len(group) for group in empty.split(batch.group_sizes))
        strangers += empty.sum()
    assert strangers > 5


def test_mixed_sizes_keep_the_batch_constant(data_folder):
    drawn = batches(data_folder, {"train.groups": 2, "train.min_group_size": 1})
    assert {tuple(batch.group_sizes) for batch in drawn} == {(1, 3), (2, 2), (3, 1)}


def test_a_lone_picture_wants_its_largest_class(data_folder):
    settings = {"train.groups": 2, "train.singles": 1, "train.augmentation.collage": 1.0}
    others = 0
    for batch in batches(data_folder, settings):
        assert batch.group_sizes == [3, 3, 1]
        assert sorted(batch.labels.tolist()) == [0, 1, 2]
        colors = painted(batch)[-1]
        largest = colors.sum((1, 2)).argmax()
        assert (colors[largest] != batch.targets[-1, 0]).float().mean() < 0.005
        others += largest != batch.labels[-1]
    assert others > 1


def test_a_namesakes_object_is_never_background(data_folder):
    changes = {"image_size": 96, "train.steps": 12, "train.absent": 0.25, "train.group_size": 4}
    recipe = load_recipe("deepacg", TINY | changes | {"train.augmentation.collage": 1.0})
    for batch in group_loader(GroupDataset(data_folder, data_folder), recipe):
        own = painted(batch)[torch.arange(len(batch.images)), image_labels(batch) % 3]
        assert (own != batch.targets[:, 0]).float().mean((1, 2)).max() < 0.01


def test_related_classes_join_the_target(data_folder):
    kin, mixed = [[1], [2], [0]], 0
    for batch in batches(data_folder, {"train.related": 1.0, "train.groups": 1}, kin=kin):
        offsets = (painted(batch).sum((2, 3)).argmax(1) - image_labels(batch)) % 3
        assert offsets.max() <= 1
        assert torch.equal(batch.targets, batch.objects)
        mixed += offsets.sum()
    assert mixed > 10
    for batch in batches(data_folder, {"train.related": 1.0, "train.groups": 3}, kin=kin):
        assert torch.equal(painted(batch).sum((2, 3)).argmax(1), image_labels(batch))


def test_nearest_classes_are_those_that_look_alike(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    for name, color in enumerate([(255, 0, 0), (0, 0, 255), (240, 20, 0), (0, 20, 240)]):
        for kind, image in zip(("images", "masks"), draw(color, random), strict=True):
            (tmp_path / kind / str(name)).mkdir(parents=True)
            image.save(tmp_path / kind / str(name) / "0.png")
    monkeypatch.setattr(kinship, "_CLASSES_FOR_EACH_KIN", 4)
    backbone = create_model("deepacg", overrides=TINY | {"backbone.levels": [0] * 5}).backbone
    assert kinship.nearest_classes(backbone, GroupDataset(tmp_path)) == [[2], [3], [0], [1]]
    assert backbone.training


def open_cache(folder, root, seed=0, **changes):
    torch.manual_seed(seed)
    network = create_model("deepacg", overrides=FROZEN | changes)
    views = feature_cache.cached_views(network, GroupDataset(folder), root, 0, progress_bar(True))
    return network, views


def test_cached_features_are_those_of_the_cached_pictures(data_folder, tmp_path, capsys):
    network, views = open_cache(data_folder, tmp_path)
    assert "Feature cache: 24 views" in capsys.readouterr().err
    dataset = GroupDataset(data_folder)
    drawn = list(group_loader(dataset, network.recipe, workers=1, views=views))
    for batch in drawn:
        fresh = network.backbone(network.backbone.prepare(batch.images))
        assert_close(batch.levels, fresh, rtol=1e-3, atol=1e-4)
        own = painted(batch)[torch.arange(len(batch.images)), image_labels(batch)]
        assert (own != batch.targets[:, 0]).float().mean() < 0.01
    assert not torch.equal(drawn[0].images, drawn[1].images)


def test_the_cache_is_reused_only_while_nothing_it_depends_on_has_changed(data_folder, tmp_path):
    folder, root = shutil.copytree(data_folder, tmp_path / "data"), tmp_path / "cache"
    first = open_cache(folder, root)[1].folder
    assert open_cache(folder, root, **{"train.steps": 9, "train.groups": 2})[1].folder == first
    changes = [{"image_size": 40}, {"train.seed": 1}, {"train.augmentation.crop": 0.9}]
    others = [open_cache(folder, root, **change)[1].folder for change in changes]
    others.append(open_cache(folder, root, seed=1)[1].folder)  # other backbone weights
    ImageOps.mirror(Image.open(folder / "masks/red/0.png")).save(folder / "masks/red/0.png")
    others.append(open_cache(folder, root)[1].folder)
    assert len({first, *others}) == 6


def test_a_stopped_fill_carries_on(data_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "_VIEWS_A_BATCH", 5)
    monkeypatch.setattr(feature_cache, "_BATCHES_BETWEEN_SAVES", 2)
    whole, fetch, fetched = (
        open_cache(data_folder, tmp_path / "a")[1],
        feature_cache._Batches.__getitem__,
        [],
    )

    def stop_once(self, batch):
        fetched.append(batch)
        if len(fetched) == 4:
            raise KeyboardInterrupt
        return fetch(self, batch)

    monkeypatch.setattr(feature_cache._Batches, "__getitem__", stop_once)
    with pytest.raises(KeyboardInterrupt):
        open_cache(data_folder, tmp_path / "b")
    resumed = open_cache(data_folder, tmp_path / "b")[1]
    assert fetched == [0, 1, 2, 3, 2, 3, 4]
    for path in whole.folder.iterdir():
        assert path.read_bytes() == (resumed.folder / path.name).read_bytes()


def test_a_cache_that_will_not_fit_is_refused(data_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(OSError, match=r"needs .* MB, and .* has 1.0 kB free"):
        open_cache(data_folder, tmp_path)
    assert not list(tmp_path.glob("[!.]*"))


def test_training_from_a_filled_cache_leaves_the_backbone_idle(data_folder, tmp_path, monkeypatch):
    first = train("deepacg", data_folder, tmp_path / "a", FROZEN, cache=tmp_path / "cache")
    forward, images = Backbone.forward, []
    monkeypatch.setattr(
        Backbone, "forward", lambda *given: images.append(len(given[1])) or forward(*given)
    )
    second = train("deepacg", data_folder, tmp_path / "b", FROZEN, cache=tmp_path / "cache")
    assert images == [2, 1]  # the probes for widths and for the cache's layout
    assert_close(load_file(first), load_file(second))
    with pytest.raises(RecipeError, match="needs a frozen backbone"):
        train("deepacg", data_folder, tmp_path / "c", TINY | {"train.cached_views": 1})


def test_a_spawned_worker_is_not_sent_the_cache(data_folder, tmp_path):
    views = open_cache(data_folder, tmp_path)[1]
    expected = views(0, 1, np.random.default_rng(0))
    sent = pickle.dumps(views)
    assert len(sent) < 2000
    torch.testing.assert_close(pickle.loads(sent)(0, 1, np.random.default_rng(0)), expected)
