import csv
import hashlib
import json
import shutil
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from matplotlib import colormaps
from PIL import Image, ImageFilter
from typer.testing import CliRunner

from cosodkit_models import compare, create_model, evaluate, predict, save_checkpoint
from cosodkit_models.cli import app
from cosodkit_models.reports import figures, spreadsheets, tables
from cosodkit_models.stamps import Stamp, png_bytes
from tests.pictures import TINY, make_data_folder
from tests.reference.metrics import eval_co_sod, pysodmetrics

SETS = ("first", "second")
SHIFTS = {"ours/seed=0": 1, "ours/seed=1": 3, "theirs": 8}
AWKWARD = ["=1+1", "[bold]a|b*c*", r"$\nope$ 50% _x_ & <b>#", "_low--high"]


def grey(path):
    with Image.open(path) as image:
        return np.asarray(image)


def read_csv(content):
    return list(csv.DictReader(content.decode("utf-8-sig").splitlines()))


def command(*words):
    return CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Two data sets, and predictions that are the true masks, shifted and blurred."""
    root = tmp_path_factory.mktemp("study")
    for seed, data in enumerate(SETS):
        for path in (make_data_folder(root / data, seed) / "masks").glob("*/*"):
            for run, shift in SHIFTS.items():
                (folder := root / run / data / path.parent.name).mkdir(parents=True, exist_ok=True)
                shifted = Image.fromarray(np.roll(grey(path), shift, 1))
                shifted.filter(ImageFilter.GaussianBlur(2)).save(folder / path.name)
    return root


def oracle(root, run, data, pattern="*/*"):
    masks = sorted((root / data / "masks").glob(pattern))
    return pysodmetrics((grey(root / run / data / m.parent.name / m.name), grey(m)) for m in masks)


def study(root, names=("ours", "theirs")):
    folders = [sorted(root.glob("ours/*")), *[root / "theirs"] * (len(names) - 1)]
    masks = {data: root / data / "masks" for data in SETS}
    return compare(dict(zip(names, folders, strict=True)), masks, measures=["s_measure", "mae"])


@pytest.fixture(scope="module")
def report(root):
    words = ["--method", f"ours={root}/ours/*", "--method", f"alpha=0.5={root}/theirs"]
    for data in SETS:
        words += ["--masks", f"{data}={root / data}/masks"]
    words += ["--pictures", f"first={root}/first/images", "--out", root / "report"]
    return root / "report", command("compare", *words)


def test_evaluate_equals_pysodmetrics_and_names_its_protocol(root):
    threads = torch.get_num_threads()
    scores = evaluate(root / "theirs/first", root / "first/masks")
    expected = oracle(root, "theirs", "first")[0]
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert (scores["protocol"], scores["images"]) == ("pysodmetrics", 12)
    assert torch.get_num_threads() == threads


def test_eval_co_sod_keeps_soft_masks_and_still_sees_dim_ones(root, tmp_path):
    soft, prediction = grey(root / "theirs/first/red/0.png"), root / "ours/seed=0/first/red"
    for saved, truth in [(soft, soft), (soft // 128, soft // 128 * 255)]:
        Image.fromarray(saved).save(tmp_path / "0.png")
        scores = evaluate(prediction, tmp_path, protocol="eval-co-sod")
        expected = eval_co_sod(grey(prediction / "0.png"), truth)
        assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert "eval-co-sod" in command("evaluate", prediction, tmp_path, "--protocol", "eval-co-sod")


def test_every_form_of_the_table_has_the_mean_and_spread(root, report):
    out, printed = report
    seeds = [oracle(root, f"ours/seed={seed}", "second")[0]["max_f"] for seed in (0, 1)]
    mean, spread = np.mean(seeds), np.std(seeds, ddof=1)
    results = json.loads((out / "table.json").read_text())["results"]
    rows = read_csv((out / "table.csv").read_bytes())
    order = [(method, data) for method in ("ours", "alpha=0.5") for data in SETS]
    for table in (results, rows):
        assert [(row["method"], row["data"]) for row in table] == order
    assert [results[1][key]["max_f"] for key in ("mean", "std")] == pytest.approx([mean, spread])
    assert [float(rows[1][key]) for key in ("max_f", "max_f_std")] == pytest.approx([mean, spread])
    assert (results[2]["std"]["max_f"], rows[2]["max_f_std"]) == (None, "")
    assert f"{mean:.3f} ± {spread:.3f}" in printed
    assert f"**{mean:.3f} ± {spread:.3f}**" in (out / "table.md").read_text("utf-8")
    assert rf"\textbf{{{mean:.3f}\,$\pm$\,{spread:.3f}}}" in (out / "table.tex").read_text()


def test_every_file_names_the_protocol(report):
    out, printed = report
    texts = [path.read_text("utf-8") for path in out.glob("[!.]*") if path.suffix != ".pdf"]
    assert len(texts) == 6 and all("pysodmetrics" in text for text in [printed, *texts])
    for name in ("curves.pdf", "examples-first.pdf"):
        assert (out / name).read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("kind", "name", "count"), [("group", "red", 3), ("image", "red/1.png", 12)]
)
def test_scores_of_each_group_and_image(root, report, kind, name, count):
    rows = read_csv((report[0] / f"{kind}s.csv").read_bytes())
    assert len(rows) == count * len(SETS) * len(SHIFTS)
    (row,) = (r for r in rows if (r["folder"], r[kind]) == (str(root / "theirs/second"), name))
    expected = oracle(root, "theirs", "second", name if kind == "image" else "red/*")[0]
    assert {key: float(row[key]) for key in expected} == pytest.approx(expected, abs=1e-6)


def test_the_lowest_error_is_the_best(root):
    ours, theirs = tables.markdown_table(study(root)).splitlines()[2:4]
    assert (ours.count("**"), theirs.count("**")) == (8, 0)


def test_names_stay_text(root):
    comparison = study(root, AWKWARD)
    page = MarkdownIt().enable(["table", "strikethrough"]).parse(tables.markdown_table(comparison))
    cells = [[(c.type, c.content) for c in token.children] for token in page if token.children]
    assert cells[5:25:5] == [[("text", name)] for name in AWKWARD]
    assert [
        row.partition(" & ")[0] for row in tables.latex_table(comparison).split("\n")[10:14]
    ] == [
        "=1+1",
        r"{[}bold{]}a\textbar{}b{*}c{*}",
        r"\$\textbackslash{}nope\$ 50\% \_x\_ \& \textless{}b\textgreater{}\#",
        r"\_low-{}-high",
    ]
    for write in (spreadsheets.table_csv, spreadsheets.groups_csv, spreadsheets.images_csv):
        assert {row["method"] for row in read_csv(write(comparison))} == {"'=1+1", *AWKWARD[1:]}
    figure = figures.curves_figure(comparison)
    assert [text.get_text() for text in figure.legends[0].texts] == AWKWARD
    assert figures.render(figure, "png").startswith(b"\x89PNG")  # as a formula, \nope would fail
    words = [word for name in AWKWARD for word in ("--method", f"{name}={root}/theirs")]
    printed = command("compare", *words, "--masks", f"first={root}/first/masks")
    assert all(name in printed for name in AWKWARD)


def test_curves_are_means_over_images_and_seeds(root):
    figure = figures.curves_figure(study(root))
    seeds = [oracle(root, f"ours/seed={seed}", "second")[1] for seed in (0, 1)]
    mean = {key: (seeds[0][key] + seeds[1][key]) / 2 for key in seeds[0]}
    above, below = (figure.axes[at].lines[0] for at in (1, 3))
    np.testing.assert_allclose(above.get_data(), [mean["recall"], mean["precision"]], atol=1e-6)
    np.testing.assert_allclose(below.get_data(), [range(256), mean["f"]], atol=1e-6)
    assert "pysodmetrics" in figure.get_supxlabel()


def test_the_figure_runs_from_the_largest_win_to_the_largest_loss(root, tmp_path):
    masks = root / "first/masks"
    for method, spoilt in [("ours", "green/1.png"), ("theirs", "blue/2.png")]:
        shutil.copytree(masks, tmp_path / method / "first")
        Image.fromarray(~grey(masks / spoilt)).save(tmp_path / method / "first" / spoilt)
    comparison = compare({name: tmp_path / name for name in ("ours", "theirs")}, {"first": masks})
    pictures = {m: root / "first/images" / m.relative_to(masks) for m in masks.glob("*/*")}
    figure = figures.examples_figure(comparison, "first", pictures)
    rows = np.reshape(figure.axes, (8, 4))
    assert [axes.get_title() for axes in rows[0]] == ["Picture", "Truth", "ours", "theirs"]
    assert [row[0].get_xlabel() for row in rows[[0, -1]]] == ["blue/2.png", "green/1.png"]
    truth = grey(masks / "green/1.png")
    expected = grey(root / "first/images/green/1.png"), truth, ~truth, truth
    for axes, tile in zip(rows[-1], expected, strict=True):
        np.testing.assert_array_equal(axes.images[0].get_array(), tile)
    assert "pysodmetrics" in figure.get_supxlabel()


def test_nothing_is_replaced_unasked(root, tmp_path):
    folders = root / "theirs/first/red", root / "first/masks/red"
    (mine := tmp_path / "table.tex").write_text("mine")
    with pytest.raises(ValueError, match=r"table\.tex was not written by"):
        evaluate(*folders, out=tmp_path)
    with pytest.raises(ValueError, match="not written by this command"):
        command("evaluate", *folders, "--json", mine)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    for _ in range(2):
        command("evaluate", *folders, "--json", tmp_path / "scores.json")
    scores = evaluate(*folders, out=tmp_path, overwrite=True)
    assert scores == json.loads((tmp_path / "scores.json").read_text())
    assert f"{scores['jaccard']:.3f}" in mine.read_text()


def test_one_data_set_needs_no_folder_of_its_name(root):
    methods, masks = {"theirs": root / "theirs/first"}, {"Any name": root / "first/masks"}
    expected = evaluate(root / "theirs/first", root / "first/masks")["max_f"]
    assert compare(methods, masks).mean("Any name", "theirs", "max_f") == expected
    with pytest.raises(FileNotFoundError, match="With several data sets"):
        compare(methods, masks | {"second": root / "second/masks"})


def test_missing_predictions_are_listed_and_nothing_is_written(root, tmp_path):
    shutil.copytree(root / "theirs", tmp_path / "theirs")
    for name in ("blue/0.png", "red/4.png"):
        (tmp_path / "theirs/first" / name).unlink()
    with pytest.raises(ValueError, match=r"(?s)0\.png has no prediction.*4\.png has no prediction"):
        compare({"theirs": tmp_path / "theirs"}, {"first": root / "first/masks"}, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--measure", "maxf"], "Did you mean 'max_f'"),
        (["--protocol", "evalcosod"], "Did you mean 'eval-co-sod'"),
        (["--method", "a=theirs/"], "lists a folder twice"),
        (["--method", "theirs"], "is not NAME=FOLDER"),
        (["--method", "b=nowhere*"], "no such folder"),
        (["--method", "b\nc=theirs"], "one line of printable text"),
        (["--masks", "first=second/masks"], "gives 'first' both"),
        (["--masks", "../up=second/masks"], "must be named as its folder"),
        (["--pictures", "frist=first/images"], "Did you mean 'first'"),
        (["--pictures", "first=first/images"], "Give --out"),
        (["--out", "first/masks/red/0.png"], "is a file"),
    ],
)
def test_mistakes_are_named(root, monkeypatch, words, message):
    monkeypatch.chdir(root)
    with pytest.raises(ValueError, match=message):
        command("compare", "--method", "a=theirs", "--masks", "first=first/masks", *words)


def in_palette(shape, colours):
    image = Image.fromarray(shape.astype(np.uint8))
    image.putpalette(colours)
    return image


HARD_FORMS = {
    "0/1": lambda shape: Image.fromarray(shape.astype(np.uint8)),
    "a class number": lambda shape: Image.fromarray(shape * np.uint8(15)),
    "an overlay": lambda shape: Image.fromarray(shape[..., None] * np.uint8([255, 0, 0, 100])),
    "0/1 in RGB": lambda shape: Image.fromarray(shape.astype(np.uint8)).convert("RGB"),
    "0/1 in 16 bits": lambda shape: Image.fromarray(shape.astype(np.uint16)),
    "0/255 in 16 bits": lambda shape: Image.fromarray(shape * np.uint16(255)),
    "16 bits": lambda shape: Image.fromarray(shape * np.uint16(65535)),
    "floats": lambda shape: Image.fromarray(shape * np.float32(1.02)),
    "1 bit": Image.fromarray,
    "VOC's palette": lambda shape: in_palette(shape, [0, 0, 0, 128, 0, 0]),
    "a blank palette": lambda shape: in_palette(shape, [0] * 768),
    "a grey palette": lambda shape: in_palette(shape, [0, 0, 0, 1, 1, 1]),
    "blue": lambda shape: in_palette(shape, [0, 0, 0, 0, 0, 255]).convert("RGB"),
}


@pytest.mark.parametrize("form", HARD_FORMS.values(), ids=HARD_FORMS)
def test_a_perfect_prediction_is_perfect_however_it_is_saved(root, form, tmp_path):
    masks = root / "first/masks/red"
    for path in masks.iterdir():
        form(grey(path) > 0).save(tmp_path / f"{path.stem}.tif")
    assert evaluate(tmp_path, masks) == evaluate(masks, masks)


def test_numbered_objects_are_refused_and_dim_soft_masks_are_scored(root, tmp_path):
    masks = root / "first/masks/red"
    for path in (root / "theirs/first/red").iterdir():
        Image.fromarray(grey(path) // 4).save(tmp_path / path.name)
    assert evaluate(tmp_path, masks)["jaccard"] == 0
    numbered = grey(masks / "0.png") // 255
    numbered[-4:, -4:] = 2
    Image.fromarray(numbered).save(tmp_path / "0.png")
    with pytest.raises(ValueError, match=r"0.png has several dim levels"):
        evaluate(tmp_path, masks)


def test_a_soft_prediction_in_one_colour_is_read_and_a_heat_map_refused(root, tmp_path):
    soft, masks = root / "theirs/first/red", root / "first/masks/red"
    for path in soft.iterdir():
        Image.fromarray(grey(path)[..., None] * np.uint8([1, 0, 0])).save(tmp_path / path.name)
    assert evaluate(tmp_path, masks) == evaluate(soft, masks)
    Image.fromarray(colormaps["inferno"](grey(soft / "0.png"), bytes=True)).save(tmp_path / "0.png")
    with pytest.raises(ValueError, match=r"0.png has many colours"):
        evaluate(tmp_path, masks)


@pytest.mark.parametrize("sign", ["other masks are soft", "it has a stamp"])
def test_a_faint_prediction_is_not_taken_for_a_hard_one(root, sign, tmp_path):
    masks = tmp_path / "masks"
    for folder in (masks, tmp_path / "found"):
        folder.mkdir()
    Image.new("L", (40, 30)).save(masks / "0.png")
    faint = Image.fromarray(np.eye(30, 40, dtype=np.uint8))
    if sign == "it has a stamp":
        (tmp_path / "found/0.png").write_bytes(png_bytes(faint, Stamp("predict")))
    else:
        faint.save(tmp_path / "found/0.png")
        shutil.copy(root / "first/masks/red/1.png", masks)
        shutil.copy(root / "theirs/first/red/1.png", tmp_path / "found")
    (run,) = compare({"a": tmp_path / "found"}, {"set": masks}).runs["set"]["a"]
    assert run.images[0]["jaccard"] == 1


@pytest.mark.parametrize(
    ("truth", "prediction", "turned"),
    [
        ((60, 40), (40, 60), True),
        ((60, 40), (20, 30), True),
        ((60, 59), (59, 60), True),
        ((60, 40), (32, 32), False),
        ((60, 58), (32, 32), False),
        ((40, 40), (30, 20), False),
    ],
)
def test_a_turned_prediction_is_refused_and_a_resized_one_is_not(
    truth, prediction, turned, tmp_path
):
    for name, size in [("masks", truth), ("found", prediction)]:
        (tmp_path / name).mkdir()
        Image.new("L", size, 255).save(tmp_path / name / "a.png")
    with pytest.raises(ValueError, match=r"a.png .* 90 degrees") if turned else nullcontext():
        assert evaluate(tmp_path / "found", tmp_path / "masks")["jaccard"] == 1


def test_every_score_file_names_the_model(root, tmp_path):
    save_checkpoint(
        create_model("deepacg", overrides=TINY), model := tmp_path / "run/a.safetensors"
    )
    predict(root / "first/images/red", tmp_path / "found", model)
    out, digest = tmp_path / "report", hashlib.sha256(model.read_bytes()).hexdigest()[:12]
    folders = tmp_path / "found", root / "first/masks/red"
    command("evaluate", *folders, "--out", out, "--json", out / "scores.json")
    texts = [path.read_text("utf-8") for path in out.glob("[!.]*") if path.suffix != ".pdf"]
    assert [f"run/a.safetensors (sha256 {digest})" in text for text in texts] == [True] * 7
    shutil.copy(root / "theirs/first/red/0.png", tmp_path / "found")
    assert evaluate(*folders)["model"] == f"not recorded; run/a.safetensors (sha256 {digest})"
