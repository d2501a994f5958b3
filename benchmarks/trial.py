"""A recipe's training as `zoo train` sets it up, without checkpoints, exports or the test split."""

import tempfile
from pathlib import Path

from training.engine.hardware import start_tensorflow

start_tensorflow()
from training.engine.cluster import Cluster  # noqa: E402
from training.runs import train  # noqa: E402
from training.runs.arguments import TrainingArguments  # noqa: E402


class Trial:
    """Iterating over `steps` trains the model, and `predictor` uses its current weights."""

    def __init__(self, name, data, **settings):
        self._directory = tempfile.TemporaryDirectory()
        cluster = Cluster()
        arguments = TrainingArguments(name, data, Path(self._directory.name), None, settings)
        self.task = train.read_task(arguments, arguments.make_new_recipe())
        train.initialize_run(arguments, self.task)
        self.predictor = train.build_training_predictor(arguments.run, self.task.recipe, cluster)
        self.task.initialize_weights(self.predictor.live_pipeline)
        self.trainer = train.make_trainer(self.task, self.predictor, cluster)
        self.model = self.trainer.model
        self.recipe = self.trainer.recipe
        self.steps = self.trainer.iterate_steps(0)
