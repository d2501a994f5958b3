"""A captioner's test scores with METEOR 1.5, which needs Java and is therefore not part of `zoo evaluate`.

python benchmarks/meteor.py MODEL
"""

import sys

from pycocoevalcap.meteor.meteor import Meteor

from training.engine.hardware import start_tensorflow


def main(model):
    start_tensorflow()
    import zoo
    from training.core.registry import read_dataset
    from training.tasks.caption.metrics import compute_caption_scores, split_caption
    from training.tasks.caption.task import CaptionTask

    def format_for_meteor(groups):
        return {index: [" ".join(split_caption(caption)) for caption in group] for index, group in enumerate(groups)}

    captioner = zoo.load(model)
    task = CaptionTask(captioner.recipe, read_dataset(captioner.recipe, captioner.data_record["source"]))
    captions, references = task.generate_captions(captioner, "test")
    meteor, _ = Meteor().compute_score(
        format_for_meteor(references), format_for_meteor([caption] for caption in captions)
    )
    for name, score in (compute_caption_scores(captions, references) | {"meteor": 100 * meteor}).items():
        print(f"{name} {score:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
