"""Build a data folder, with a group for each category, from a COCO instances file."""

import shutil
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from pycocotools import mask as run_lengths

from cosodkit_models.data.coco_file import Member, read_groups
from cosodkit_models.data.decoding import opened, orientation, turn
from cosodkit_models.data.reading import read_picture
from cosodkit_models.problems import raise_problems
from cosodkit_models.progress import progress_bar


def import_coco(
    instances: str | Path,
    pictures: str | Path,
    out: str | Path,
    *,
    min_area: float = 0.02,
    min_pictures: int = 2,
    link: bool = False,
    progress: bool = False,
) -> dict[str, int]:
    """Write ``out/images/<category>/`` and ``out/masks/<category>/``; return each group's size.

    Args:
        instances: the JSON file, with polygons or run-length codes.
        pictures: the folder that its file names start from.
        out: a new or empty folder. It is filled whole or not at all.
        min_area: a picture joins a category's group only if those objects cover this share of it.
            DeepACG drops pictures with small objects, and names no threshold.
        min_pictures: smaller groups are dropped.
        link: make symbolic links to the pictures, in place of copies.
        progress: show a progress bar.
    """
    if not 0 <= min_area <= 1:
        raise ValueError(f"min_area={min_area} is not a share of a picture. Give 0 to 1.")
    pictures, out = Path(pictures), Path(out).resolve()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise FileExistsError(f"{out} is not an empty folder. Give a new one.")
    found = read_groups(Path(instances), min_area)
    groups = {name: members for name, members in found.items() if len(members) >= min_pictures}
    if not groups:
        raise ValueError(
            f"No category of {instances} covers {min_area:g} of {min_pictures} or more pictures. "
            "Lower --min-area or --min-pictures."
        )
    _check_files(groups, pictures)
    members = [(name, member) for name, group in groups.items() for member in group]
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".partial", ".", out.parent) as scratch, progress_bar(progress) as bar:
        whole = Path(scratch) / "data"
        for name, member in bar.track(members, description="import"):
            _write(member, pictures / member.picture.file_name, whole, name, link)
        if out.exists():
            out.rmdir()
        whole.rename(out)
    return {name: len(group) for name, group in sorted(groups.items())}


def _check_files(groups: dict[str, list[Member]], folder: Path) -> None:
    files = {member.picture.file_name for group in groups.values() for member in group}
    paths = [folder / name for name in sorted(files)]
    problems = [f"There is no picture {path}." for path in paths if not path.is_file()]
    for name, group in groups.items():
        stems = Counter(Path(member.picture.file_name).stem.casefold() for member in group)
        problems += [
            f"{count} pictures of {name} are named {stem}, and would share a mask. Rename them."
            for stem, count in stems.items()
            if count > 1
        ]
    raise_problems(problems)


def _write(member: Member, source: Path, out: Path, group: str, link: bool) -> None:
    images, masks = out / "images" / group, out / "masks" / group
    for folder in (images, masks):
        folder.mkdir(parents=True, exist_ok=True)
    _upright_mask(member, source).save(masks / f"{source.stem}.png")
    if link:
        (images / source.name).symlink_to(source.resolve())
    else:
        shutil.copyfile(source, images / source.name)


def _upright_mask(member: Member, source: Path) -> Image.Image:
    """COCO annotates pixels as they are stored, and pictures are read as their EXIF turns them."""
    mask = Image.fromarray(run_lengths.decode(member.code) * 255)
    with opened(source) as picture:
        stored, tag = picture.size, orientation(picture)
    if mask.size == stored and not member.picture.upright:
        return turn(mask, tag)
    if mask.size == read_picture(source).size:  # annotated in a tool that showed it upright
        return mask
    raise ValueError(f"{source} has size {stored}, and the instances file says {mask.size}.")
