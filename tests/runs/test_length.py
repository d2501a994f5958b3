import pytest
from hypothesis import given
from hypothesis import strategies as st

from training.recipes import load_data_recipe
from training.runs.checkpoints import CheckpointManager
from training.runs.length import resolve_step_count, should_validate
from zoo.storage.run_directory import RunDirectory

RECIPE = load_data_recipe("transformer", {"epochs": 10})


def test_step_count_depends_on_dataset_size_unless_set():
    assert [resolve_step_count(RECIPE, batch_count).steps for batch_count in (10, 250, 2500)] == [500, 2500, 25_000]
    fine_tuning = load_data_recipe("whisper", {"epochs": 1.5 / 4})  # as with --init on 12 recordings
    assert resolve_step_count(fine_tuning, 2).steps == 100
    explicit = resolve_step_count(RECIPE.model_copy(update={"steps": 7}), 2500)
    assert (explicit.steps, explicit.patience) == (7, 0)


@given(st.integers(5, 10**4))
def test_schedule_validates_at_least_five_times_and_at_last_step(steps):
    recipe = RECIPE.model_copy(update={"steps": steps})
    assert sum(should_validate(recipe, step + 1) for step in range(steps)) >= 5
    assert should_validate(recipe, steps)


def make_checkpoint_manager(tmp_path, scores, first_step=1):
    checkpoints = CheckpointManager(RunDirectory(tmp_path), "bleu")
    for step, (bleu, loss) in enumerate(scores, first_step):
        checkpoints.record_validation(step, {"bleu": bleu, "loss": loss})
    return checkpoints


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([(1, 3), (5, 2), (4, 2), (5, 3), (3, 4)], True),
        ([(1, 3), (5, 2), (4, 2), (6, 3), (3, 4)], False),
        ([(0, 5), (0, 4), (0, 3), (0, 2), (0, 1)], False),
        ([(5, 2), (4, 2), (5, 3), (3, 4)], False),
    ],
    ids=["no improvement", "higher score", "lower loss", "too few validations"],
)
def test_early_stopping_requires_no_improvement_in_score_or_loss(scores, expected, tmp_path):
    assert make_checkpoint_manager(tmp_path, scores).should_stop_early(patience=3) == expected


@pytest.mark.parametrize(("later_scores", "best_step"), [((30, 1.9), 0), ((45, 2.5), 0), ((45, 1.9), 1)])
def test_initial_weights_stay_best_unless_score_and_loss_improve(later_scores, best_step, tmp_path):
    assert make_checkpoint_manager(tmp_path, [(41, 2), later_scores], first_step=0).metrics["best"]["step"] == best_step
