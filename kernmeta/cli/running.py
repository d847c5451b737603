"""Runs an experiment: trains, tests, writes and reports."""

import contextlib
import dataclasses
import multiprocessing
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import jax
from tqdm import tqdm

from kernmeta import cpu
from kernmeta.cli import command, results
from kernmeta.cli.experiment import Experiment, Job
from kernmeta.cli.results import Result
from kernmeta.cli.settings import Settings
from kernmeta.errors import InputError, NumericalError
from kernmeta.reports.tables import interval
from kernmeta.training import History, Trained, devices, train_many
from kernmeta.training.checkpoints import locked
from kernmeta.training.sweeps import Build, Pure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def run_together(
    jobs: Sequence[Job], started: Callable[[], object] = lambda: None
) -> list[Result | NumericalError]:
    """Trains and tests jobs that differ only in their seeds and in the flags of `TRACED`.

    `started` is called once the first steps have run.
    """
    experiment, common = jobs[0].experiment, jobs[0].settings
    encoder = jobs[0].study.encoder  # The caches keep `build`, so it must not hold the data.

    @Pure
    def build(**values: Any) -> tuple:
        settings = dataclasses.replace(common, **values)
        return settings.learner(experiment.classify, encoder), settings.update_rule()

    with contextlib.ExitStack() as stack:
        for job in jobs:
            stack.enter_context(locked(job.directory))
            results.previous(job)
        monitor = stack.enter_context(contextlib.closing(_Monitor(jobs, started)))
        outcomes = train_many(build, [job.run() for job in jobs], common.plan(), monitor.show)
        monitor.close()
        return [_conclude(job, outcome, build) for job, outcome in zip(jobs, outcomes, strict=True)]


def _conclude(job: Job, trained: Any, build: Build) -> Result | NumericalError:
    if isinstance(trained, NumericalError):
        return trained
    try:
        result = results.measure(job, trained, build)
    except NumericalError as error:
        return error
    devices.on_leader(lambda: results.write(job, result))
    return result


class _Monitor:
    """The progress bar, and each job's metrics as they come."""

    def __init__(self, jobs: Sequence[Job], started: Callable[[], object]):
        self.jobs, self.started, self.written = jobs, started, [0] * len(jobs)
        self.bar: tqdm | None = None
        self.tracing = contextlib.ExitStack()
        if jobs[0].settings.profile:
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0  # Tracing the tracer would drown the steps.
            folder = jobs[0].directory / "tensorboard"
            self.tracing.enter_context(jax.profiler.trace(folder, profiler_options=options))

    def show(self, histories: list[History]) -> None:
        job, steps = self.jobs[0], max(history.steps for history in histories)
        if self.bar is None:
            self.started()
            self.bar = tqdm(
                desc=f"{job.experiment.name} {job.settings.method}",
                total=job.settings.steps,
                initial=steps,
                unit="step",
                mininterval=0.1 if sys.stderr.isatty() else 5,
                disable=not devices.is_leader() or multiprocessing.parent_process() is not None,
            )
        else:
            self.tracing.close()  # After the second block: the first also warms up.
        for index, (job, history) in enumerate(zip(self.jobs, histories, strict=True)):
            if len(history.records) > self.written[index]:
                self.written[index] = len(history.records)
                self.bar.set_postfix(validation=history.records[-1]["validation"], refresh=False)
                devices.on_leader(partial(results.write_progress, job, history))
        self.bar.update(steps - self.bar.n)

    def close(self) -> None:
        self.tracing.close()
        if self.bar is not None:
            self.bar.close()


def run(experiment: Experiment, arguments: Sequence[str] = ()) -> Result:
    """Does what `python -m experiments.NAME arguments` does, and returns the result."""
    settings = experiment.parse(arguments)
    _refuse_unused(settings, arguments)
    job = Job.of(experiment, settings)
    # Loading Matplotlib and compiling the plot's predictions take seconds, which an idle core can
    # spend while the steps run. A fault in this rehearsal shows again in the real plot.
    idle = jax.device_count() == 1 < len(cpu.cores())
    with ThreadPoolExecutor(1) as pool:
        (result,) = run_together(
            [job], lambda: idle and pool.submit(lambda: _fits(job, job.blank()))
        )
    if isinstance(result, NumericalError):
        raise result
    if devices.is_leader():
        print(_report(job, result), flush=True)
        _plot(job, result)
    return result


def _refuse_unused(settings: Settings, arguments: Sequence[str]) -> None:
    """A flag file may serve many methods, but a typed flag that would do nothing is a mistake."""
    options = settings.method_options()
    taken = ", ".join(f"--{name}" for name, value in options.items() if value is not None)
    for argument in arguments:
        name = argument.lstrip("-").partition("=")[0].removeprefix("no")
        if argument.startswith("-") and name in options and options[name] is None:
            raise InputError(
                f"{settings.method} has no use for {argument!r}. It takes: {taken or 'none'}."
            )


def _report(job: Job, result: Result) -> str:
    found = result.summary
    lines = [
        f"test {found['metric']}: {interval(found['mean'], found['ci95'])} (95% interval, "
        f"{found['episodes']:,} episodes; the model of step {found['best_step']:,})"
    ]
    for name, other in found["references"].items():
        score = interval(other["mean"], other["ci95"])
        gap = interval(**other["difference"], sign="+")
        lines.append(f"{name}: {score}; paired difference, {found['method']} minus it: {gap}")
    for name, other in found["further"].items():
        score = interval(other["mean"], other["ci95"])
        lines.append(f"{name}: {score} over {other['episodes']:,} episodes")
    if found["published"] is not None:
        lines.append(f"published: {found['published']:g}")
    if found["unconverged"]:
        remedy = job.learner.remedy
        lines.append(f"Adaptation did not converge in {found['unconverged']:,} episodes. {remedy}")
    return "\n".join(filter(None, [*lines, found["note"], f"Results and plots: {job.directory}"]))


def _plot(job: Job, result: Result) -> None:
    from kernmeta.reports import plots

    method, history = job.settings.method, result.trained.history
    assert history
    figure, (panel,) = plots.panels(1)
    plots.learning_curves(panel, {method: history.records}, result.test.metric)
    plots.save(figure, job.directory / "learning_curve.png")
    if fits := _fits(job, result.trained):
        plots.save(fits, job.directory / "fits.png")


def _fits(job: Job, trained: Trained) -> "Figure | None":
    plot, models = job.experiment.plot, {job.settings.method: (job.learner, trained)}
    return plot(job.settings, job.study, models) if plot else None


def main(experiment: Experiment) -> NoReturn:
    """The entry point of an experiment's module."""
    command.cache_compilations()

    def work(arguments: Sequence[str]) -> None:
        experiment.parse(arguments).set_up_devices()
        run(experiment, arguments)

    command.execute(work)
