"""The training loop, which is the same for every task."""

import math
import signal
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from training.common.console import log_message, track_progress
from training.engine.cluster import Cluster
from training.engine.optimizer import compute_learning_rate
from training.engine.trainer import GRADIENT_NORM, Trainer
from training.objectives.likelihood import LossTerms
from training.runs.checkpoints import CheckpointManager
from training.runs.length import should_save
from training.runs.recorder import Recorder, make_divergence_error

LOG_STEPS = 20


def run_training_loop(
    trainer: Trainer, recorder: Recorder | None, checkpoints: CheckpointManager, cluster: Cluster, minutes: float | None
) -> None:
    """Trains from the latest checkpoint until the last step, an early stop, `minutes`, or a signal to any worker."""
    recipe = trainer.recipe
    first_step = checkpoints.step
    deadline = math.inf if minutes is None else time.monotonic() + 60 * minutes
    recent_terms = []
    start_time = time.monotonic()
    with track_progress("Training", recipe.steps, first_step) as update_progress, _defer_signals() as signals:
        for step, terms in enumerate(trainer.iterate_steps(first_step), first_step + 1):
            recent_terms.append(terms)
            should_stop = bool(signals) or time.monotonic() >= deadline
            # At all other steps, the host synchronizes with neither the device nor the other workers.
            if not (step % LOG_STEPS == 0 or should_save(recipe, step) or (should_stop and cluster.worker_count == 1)):
                continue
            metrics = _compute_metrics(trainer, step, recent_terms, start_time)
            if not math.isfinite(metrics["loss/total"]):
                raise make_divergence_error(step, checkpoints)
            update_progress(len(recent_terms), f"loss {metrics.get('loss/cross_entropy', metrics['loss/total']):.3f}")
            should_stop = cluster.all_reduce_any(should_stop)
            if recorder:
                recorder.record_step(step, metrics, should_stop)
            has_plateaued = recorder is not None and checkpoints.should_stop_early(recipe.patience)
            if step < recipe.steps and cluster.all_reduce_any(has_plateaued):
                log_message(f"Stopped early at step {step:,}: no improvement in {recipe.patience} validations.")
                break
            if should_stop and step < recipe.steps:
                log_message(f"Stopped and saved at step {step:,}. Run the same command to resume.")
                break
            recent_terms = []
            start_time = time.monotonic()
    if cluster.all_reduce_any(bool(signals)):
        raise SystemExit(128 + (signals[0] if signals else signal.SIGTERM))


def _compute_metrics(trainer: Trainer, step: int, recent_terms: list[LossTerms], start_time: float) -> dict[str, float]:
    """The loss terms per target token, gradient norm, learning rate and throughput since the last log."""
    token_count = sum(map(trainer.sampler.count_tokens, range(step - len(recent_terms), step)))
    series = {name: [float(terms[name]) for terms in recent_terms] for name in recent_terms[0]}
    norms = [norm for norm in series.pop(GRADIENT_NORM) if math.isfinite(norm)]  # float16 skips a step that overflows.
    # A disabled term is exactly zero, and is not logged.
    metrics = {f"loss/{name}": sum(values) / token_count for name, values in series.items() if any(values)}
    metrics["loss/total"] = float(sum(metrics.values()))
    if norms:
        metrics[GRADIENT_NORM] = statistics.fmean(norms)
    metrics["learning_rate"] = compute_learning_rate(trainer.recipe, step - 1)
    metrics["tokens_per_second"] = token_count / (time.monotonic() - start_time)
    return metrics


@contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Collects SIGINT and SIGTERM, so that the loop can save first. A second signal interrupts immediately."""
    received: list[int] = []
    arrival_times: list[float] = []

    def handle_signal(signal_number: int, _: object) -> None:
        # One Ctrl-C can arrive twice: from the terminal, and from a parent process such as make.
        if received and time.monotonic() - arrival_times[0] > 1:
            raise KeyboardInterrupt
        arrival_times.append(time.monotonic())
        received.append(signal_number)

    # Only the main thread can install signal handlers.
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    try:
        yield received
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
