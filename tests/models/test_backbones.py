import re

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from cosodkit_models import create_model, describe, list_recipes, load_recipe
from cosodkit_models.model.backbone import Backbone
from cosodkit_models.model.timm_options import tagged_name
from cosodkit_models.recipe.schema import BackboneSettings, RecipeError
from tests.pictures import TINY

# The side of c1 ... c5 for a picture of 224 pixels.
SIDES = {
    "vgg11": [224, 112, 56, 28, 14],
    "resnet18": [112, 56, 28, 14, 7],
    "efficientnet_b0": [112, 56, 28, 14, 7],
    "convnext_atto": [56, 56, 28, 14, 7],
    "swin_tiny_patch4_window7_224": [56, 56, 28, 14, 7],
    "vit_tiny_patch16_224": [56, 28, 14, 14, 14],
    "vit_small_patch14_reg4_dinov2": [56, 28, 16, 16, 16],
}


def backbone(name, size=224, **settings):
    return Backbone(BackboneSettings(**{"name": name, "pretrained": False} | settings), size).eval()


def assert_trains(model):
    """Every trainable weight gets a finite gradient that is not zero, once it has been moved."""
    images, sizes = torch.rand(4, 3, 45, 70), [2, 2]
    assert model(images, sizes).shape == (4, 1, 45, 70)
    trainable = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    with torch.no_grad():
        for weight in trainable.values():  # timm starts some gains at zero
            weight.add_(0.01 * torch.randn_like(weight))
    losses = model.compute_losses(images, (images[:, :1] > 0.5).float(), torch.arange(2), sizes)
    sum(losses.values()).backward()
    starved = [
        name
        for name, weight in trainable.items()
        if weight.grad is None or not (weight.grad.isfinite().all() and weight.grad.any())
    ]
    assert not starved
    assert model.backbone.frozen == (model.recipe.backbone.train == "none")


@pytest.mark.parametrize("recipe", ["topicnet", "deepacg"])
@pytest.mark.parametrize("name", SIDES)
def test_both_papers_train_on_every_family(recipe, name):
    assert_trains(create_model(recipe, name, False, overrides={"image_size": 96}))


@pytest.mark.parametrize("recipe", list_recipes())
def test_every_shipped_recipe_trains(recipe):
    assert_trains(create_model(recipe, overrides=TINY))


@pytest.mark.parametrize("name", SIDES)
def test_five_channels_first_maps_from_stride_4_or_finer(name):
    model = backbone(name)
    with torch.no_grad():
        maps = model(model.prepare(torch.rand(1, 3, 50, 81)))
    assert [level.shape[2:] for level in maps.values()] == [(side, side) for side in SIDES[name]]


def test_a_vit_gives_its_normalised_patch_tokens_and_a_multiple_of_its_patch():
    model = backbone("vit_small_patch14_reg4_dinov2", 100)
    assert (model.input_size, model.levels) == ((98, 98), [1, 4, 6, 9, 11])
    prepared = model.prepare(torch.rand(1, 3, 30, 30))
    assert_close(model(prepared)["c5"].flatten(2).mT, model.model.forward_features(prepared)[:, 5:])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("vit_tiny_patch16_224", [1.0] * 3),
        ("resnet18", [0.515 / 0.229, 0.544 / 0.224, 0.594 / 0.225]),
    ],
)
def test_normalisation_follows_the_tag(name, expected):
    assert_close(backbone(name).prepare(torch.ones(1, 3, 4, 4))[0, :, 0, 0], torch.tensor(expected))


@pytest.mark.parametrize("name", ["test_convnext", "test_vit"])
def test_weights_load_from_a_local_file(name, tmp_path):
    source = timm.create_model(name).eval()
    save_file(source.state_dict(), tmp_path / "weights.safetensors")
    model = backbone(name, 160, pretrained=True, weights=str(tmp_path / "weights.safetensors"))
    prepared = torch.rand(1, 3, 160, 160)
    expected = source.forward_intermediates(prepared, indices=1, norm=True, intermediates_only=True)
    assert_close(model(prepared)["c5"], expected[0])


@pytest.mark.parametrize(
    ("rule", "prefixes"),
    [("none", ()), ("last_conv", ("layer4.0.downsample.",)), (["layer4"], ("layer4.",))],
)
def test_only_the_chosen_layers_change(rule, prefixes):
    model = create_model("deepacg", overrides=TINY | {"backbone.train": rule}).train()
    before = {name: each.clone() for name, each in model.backbone.model.state_dict().items()}
    model(torch.rand(3, 3, 48, 48)).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    after = model.backbone.model.state_dict()
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert bool(changed) == bool(prefixes)
    assert all(name.startswith(prefixes) for name in changed)
    assert any("running_mean" in name for name in changed) == (rule == ["layer4"])


def test_stages_that_no_step_reads_are_frozen():
    recipe = load_recipe("deepacg", TINY | {"steps.mask.inputs": ["c3"]}, ["losses.classes"])
    assert_trains(create_model(recipe))


def test_building_moves_no_running_statistic():
    state = create_model("deepacg", overrides=TINY).state_dict()
    assert all((value == 1).all() for name, value in state.items() if "running_var" in name)


@pytest.mark.parametrize("recipe", ["topicnet", "deepacg"])
def test_companions_change_a_mask_and_other_groups_do_not(recipe):
    model = create_model(recipe, overrides=TINY).double().eval()
    images = torch.rand(5, 3, 48, 48, dtype=torch.float64)
    together = model(images, [3, 2])
    assert_close(together[:3], model(images[:3]), rtol=1e-9, atol=1e-9)
    assert not torch.allclose(together[0], model(images[[0, 3, 4]])[0], rtol=0, atol=1e-7)


def test_a_weights_file_of_another_network_is_refused(tmp_path):
    state = timm.create_model("test_resnet").state_dict()
    path = tmp_path / "weights.safetensors"
    save_file({name: each for name, each in state.items() if "layer4" not in name}, path)
    with pytest.raises(ValueError, match="does not hold timm's weights for test_resnet"):
        backbone("test_resnet", weights=str(path))


@pytest.mark.parametrize("prefix", ["", "hf_hub:", "hf-hub:", "https://huggingface.co/"])
def test_names_as_the_hub_shows_them(prefix):
    model = create_model("deepacg", f"{prefix}timm/test_resnet.r160_in1k", overrides=TINY)
    assert model.recipe.backbone.name == "test_resnet.r160_in1k"
    assert tagged_name(f"{prefix}apple/mobileclip_s0_timm") == "fastvit_mci0.apple_mclip"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("timm/resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("hf-hub:microsoft/resnet-50", "does not name one of timm's networks"),
        ("timm/resnet18.a1_in1k@main", "does not name one of timm's networks"),
    ],
)
def test_other_hub_names_are_refused(name, message):
    with pytest.raises(RecipeError, match=message):
        tagged_name(name)


def test_a_strided_1x1_convolution_of_the_image_trains():
    ours = backbone("fastvit_t8").model.to(memory_format=torch.channels_last)
    # First, since with a stride the backward pass would end the process and not just this test.
    assert ours.stem_0.conv_scale.conv.stride == (1, 1)
    plain = timm.create_model("fastvit_t8", features_only=True).eval()
    plain.load_state_dict(ours.state_dict())
    images, found = torch.rand(2, 3, 224, 224), []
    for model, layout in ((ours, torch.channels_last), (plain, torch.contiguous_format)):
        maps = model.stem_0(images.contiguous(memory_format=layout))
        maps.square().mean().backward()
        found.append([maps, model.stem_0.conv_scale.conv.weight.grad])
    assert_close(*found)


@pytest.mark.parametrize(
    ("name", "rule", "sizes", "expected"),
    [
        ("sam2_hiera_tiny", "none", {"image_size": 112}, "image_size=128"),
        ("dla46_c", "all", {"image_size": 100}, "image_size=96"),
        ("dla46_c", "all", {"image_size": 64, "train.image_size": 100}, "train.image_size=96"),
        ("dla46_c", "none", {"image_size": 100, "train.image_size": 64}, "image_size=96"),
        (
            "dla46_c",
            "none",
            {"image_size": 100, "train.image_size": 60},
            "image_size=96 and train.image_size=64",
        ),
        ("eca_halonext26ts", "none", {"image_size": 64}, "image_size=256"),  # by an assertion
    ],
)
def test_a_size_that_the_backbone_refuses_names_one_that_works(name, rule, sizes, expected):
    recipe = load_recipe("topicnet_a", sizes | {"backbone.train": rule})
    with pytest.raises(RecipeError, match=rf"{name}.* It runs with {re.escape(expected)}\.$"):
        create_model(recipe, name, False)
    model = create_model(recipe, name, False, overrides=expected.split(" and "))
    assert model(torch.rand(2, 3, 20, 20)).shape == (2, 1, 20, 20)


def test_a_stage_that_timm_cannot_extract_is_passed_over():
    with torch.device("meta"):
        assert backbone("tresnet_m").levels == [1, 1, 2, 3, 4]
        with pytest.raises(RecipeError, match=r"cannot extract the stages.*backbone\.levels"):
            backbone("tresnet_m", levels=[0, 1, 2, 3, 4])


def test_show_counts_a_backbone_whose_class_token_trains():
    settings = {"backbone.name": "pit_ti_224", "backbone.train": "all"}
    assert "GFLOPs" in describe("topicnet_a", settings)
