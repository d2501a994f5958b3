"""Generated captioning data: a few coloured shapes, listed from left to right."""

import random
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

SIZE = 64
COUNTS = {"train": 8000, "validation": 250, "test": 500}
COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 170, 60),
    "blue": (40, 80, 230),
    "yellow": (240, 210, 30),
    "purple": (160, 60, 200),
    "black": (20, 20, 20),
}
SHAPES = ("circle", "square", "triangle", "cross")
MIN_CENTRE_DISTANCE = 10  # the minimum horizontal distance between two centres, so that their order is unambiguous
OVERSAMPLING = 4  # for smooth edges


class SceneObject(NamedTuple):
    colour: str
    shape: str
    box: tuple[int, int, int, int]  # left, top, right, bottom in pixels


def make_scene(split: str, index: int) -> list[SceneObject]:
    """Return one to three objects that do not touch, sorted from left to right."""
    rng = random.Random(f"{split} {index}")
    count = rng.choice((1, 2, 2, 3, 3))
    objects: list[SceneObject] = []
    while len(objects) < count:
        side = rng.randint(15, 19)
        left = rng.randint(1, SIZE - 1 - side)
        top = rng.randint(1, SIZE - 1 - side)
        scene_object = SceneObject(rng.choice(list(COLOURS)), rng.choice(SHAPES), (left, top, left + side, top + side))
        objects = [*objects, scene_object] if all(_are_separated(scene_object, other) for other in objects) else []
    return sorted(objects, key=_get_centre_x)


def describe_scene(objects: list[SceneObject]) -> str:
    *others, last = (f"a {scene_object.colour} {scene_object.shape}" for scene_object in objects)
    return f"{', '.join(others)} and {last}" if others else last


def draw_scene(objects: list[SceneObject]) -> Image.Image:
    image = Image.new("RGB", (SIZE * OVERSAMPLING,) * 2, (235, 235, 235))
    canvas = ImageDraw.Draw(image)
    for colour, shape, box in objects:
        left, top, right, bottom = corners = [edge * OVERSAMPLING for edge in box]
        fill = COLOURS[colour]
        third = (right - left) / 3
        if shape == "circle":
            canvas.ellipse(corners, fill)
        elif shape == "square":
            canvas.rectangle(corners, fill)
        elif shape == "triangle":
            canvas.polygon([(left, bottom), ((left + right) / 2, top), (right, bottom)], fill)
        else:
            canvas.rectangle((left + third, top, right - third, bottom), fill)
            canvas.rectangle((left, top + third, right, bottom - third), fill)
    return image.reduce(OVERSAMPLING)


def get_file_name(split: str, index: int) -> str:
    return f"{split}/{index}.png"


def write_scenes(directory: Path) -> None:
    """Write the images, and a captions.tsv that lists them."""
    rows = ["image\tcaption\tsplit"]
    for split, count in COUNTS.items():
        (directory / split).mkdir(parents=True)
        for index in range(count):
            objects = make_scene(split, index)
            draw_scene(objects).save(directory / get_file_name(split, index))
            rows.append(f"{get_file_name(split, index)}\t{describe_scene(objects)}\t{split}")
    (directory / "captions.tsv").write_text("\n".join(rows) + "\n")


def _get_centre_x(scene_object: SceneObject) -> float:
    return (scene_object.box[0] + scene_object.box[2]) / 2


def _are_separated(first: SceneObject, second: SceneObject) -> bool:
    has_gap = any(
        first.box[axis] > second.box[axis + 2] + 1 or second.box[axis] > first.box[axis + 2] + 1 for axis in (0, 1)
    )
    return has_gap and abs(_get_centre_x(first) - _get_centre_x(second)) >= MIN_CENTRE_DISTANCE
