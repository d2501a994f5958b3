"""The exact-match rate of a captioner on the generated scenes, and how often it attends to the object that it names.

usage: python benchmarks/scenes.py MODEL [SPLIT]
"""

import sys

import numpy as np

import zoo
from training.engine.hardware import start_tensorflow
from training.tasks.caption import NAMED_DATASETS, scenes


def measure_distances(tokens: list[str], attention: np.ndarray, objects: list[scenes.SceneObject]) -> list[float]:
    """For each color or shape word, the distance in cells from the peak cell's center to its object's box."""
    distances = []
    object_index = -1
    for token, weights in zip(tokens, attention, strict=True):
        if token == "a":  # The n-th "a" starts the phrase of the n-th object.
            object_index += 1
        if token in scenes.COLOURS or token in scenes.SHAPES:
            y, x = (np.array(np.unravel_index(weights.argmax(), weights.shape)) + 0.5) * scenes.SIZE / len(weights)
            left, top, right, bottom = objects[object_index].box if 0 <= object_index < len(objects) else (np.inf,) * 4
            distances.append(max(left - x, x - right, top - y, y - bottom, 0) * len(weights) / scenes.SIZE)
    return distances


def main(model: str, split: str = "test") -> None:
    start_tensorflow()
    indices = range(scenes.COUNTS[split])
    directory = NAMED_DATASETS["scenes"].fetch_source().path
    captions = zoo.load(model)([directory / scenes.get_file_name(split, index) for index in indices])
    pairs = [(caption, scenes.make_scene(split, index)) for index, caption in enumerate(captions)]
    exact_match = np.mean([caption.text == scenes.describe_scene(objects) for caption, objects in pairs])
    distances = np.concatenate(
        [measure_distances(caption.tokens, caption.attention, objects) for caption, objects in pairs]
    )
    print(f"{split}: {exact_match:.1%} of captions are exact matches.")
    centered = np.mean(distances == 0)
    overlapping = np.mean(distances < 0.5)
    print(
        f"The peak cell is centred on the named object {centered:.1%} of the time, and overlaps it {overlapping:.1%}."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
