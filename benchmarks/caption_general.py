"""Trains a general captioner from SmolVLM-256M, or resumes that run. Other arguments are passed to `zoo train`.

Its data is coco-mix (see the card of `caption-everyday`), a part of Flickr8k with its boxes, and `graphics`.
"""

import argparse
import csv
import sys

from contenders import load_dataset

from training.cli import main as run_zoo_command
from training.core.registry import locate_data
from zoo.storage.directories import get_cache_directory, get_data_directory
from zoo.storage.files import write_atomically

RECIPE = "smolvlm-caption-general"
FLICKR_IMAGE_COUNTS = {"train": 1500, "validation": 50}


def write_flickr_part():
    """A table of the first images of each split, in the dataset's order, which depends only on their content."""
    path = get_cache_directory() / "flickr8k-part" / "captions.csv"
    dataset = load_dataset(RECIPE, "flickr8k")
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "caption", "split"])
        for split, count in FLICKR_IMAGE_COUNTS.items():
            images = dataset.get_split(split)[:count]
            writer.writerows((image.image.resolve(), text, split) for image in images for text in image.captions)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--coco", default=get_data_directory() / "coco-mix", help="the directory of coco-mix")
    parser.add_argument("--out", default="runs/caption-general", help="the run directory")
    parser.add_argument("--inspect", action="store_true", help="only summarize the data")
    options, other_arguments = parser.parse_known_args()
    sources = [options.coco, write_flickr_part(), locate_data("flickr8k-entities", "caption").path, "graphics"]
    command = ["inspect", RECIPE] if options.inspect else ["train", RECIPE, f"--out={options.out}"]
    sys.argv = ["zoo", *command, *(f"--data={source}" for source in sources), *other_arguments]
    run_zoo_command()


if __name__ == "__main__":
    main()
