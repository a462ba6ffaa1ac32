"""`ictool train`: from a configuration to a checkpoint that the other commands take like any other."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from ic_tool.backends.torch.devices import choose_device, fast_convolutions
from ic_tool.checkpoints.training_record import RECORD_KEY, encode_record
from ic_tool.commands.destinations import TELLING_SUFFIXES, check_writable, refuse_overwriting
from ic_tool.core.calibration import TrainingRecord
from ic_tool.core.errors import InputError, first_line
from ic_tool.core.messages import Messages
from ic_tool.core.paths import without_outer_folders
from ic_tool.core.preprocessing import Preprocessing
from ic_tool.core.progress import Progress, silent
from ic_tool.data.open_dataset import open_dataset
from ic_tool.pipeline.measure import Entry, results_of
from ic_tool.report.report import Report
from ic_tool.report.text import counted
from ic_tool.tasks.table import task_of
from ic_tool.training.config import TrainingConfig, read_config
from ic_tool.training.examples import Examples, divide_rows, first_inputs, image_preprocessing, read_examples
from ic_tool.training.learner import Learner, NonFiniteLossError, forward
from ic_tool.training.loop import run_epochs
from ic_tool.training.network import starting_network
from ic_tool.training.state import RunState, read_state, save, state_path, write_state


def train(
    config: Path,
    *,
    output: Path | None = None,
    force: bool = False,
    seed: int | None = None,
    device: str = "auto",
    fail_on_warning: bool = False,
    accept: Sequence[str] = (),
    progress: Progress = silent,
) -> Report:
    """Train as `config` says, or resume an unfinished run. The report is on the validation rows."""
    settings = read_config(config, seed)
    output = output or Path(config.with_suffix(".pt").name)
    dataset = open_dataset(settings.data, progress=progress, messages=Messages(accepted=accept))
    _check_output(output, force, [config, *dataset.paths, *settings.network_files()])
    hardware = choose_device(device)
    network = starting_network(settings, config)

    if dataset.kind == "text":
        raise InputError(f'{config}: "data" is text, and the trainer takes images, arrays and tables.')
    rows = divide_rows(dataset, share=settings.validation, seed=settings.split_seed, limit=settings.limit)
    preprocessing = Preprocessing(image_preprocessing(dataset, rows.train))
    labelling = dataset.labelling(outputs=_count_outputs(network, first_inputs(rows.train, preprocessing), config))
    training, validation = (
        read_examples(part, preprocessing, part.targets(labelling), progress) for part in (rows.train, rows.validation)
    )

    classes = labelling.names if task_of(labelling).has_classes else None
    arch = without_outer_folders(Path(settings.arch)) if ".py:" in settings.arch else settings.arch
    record = TrainingRecord(arch, settings.arch_args, labelling.task, classes, preprocessing.images, rows.held_out_ids)
    learner = Learner(network, settings, labelling, hardware)
    state = RunState(_fingerprint(settings, network, training, validation))
    if state_path(output).exists() and not force:
        state = read_state(state_path(output), state.fingerprint)
    messages = dataset.messages
    if dataset.deployment.prior:
        messages.note(f'{dataset.name}: its "prior" is for `calibrate` and `evaluate`, and training does not use it.')
    if state.epoch:
        messages.note(f"Resumed after epoch {state.epoch}.")
    training, validation = training.kept_near(hardware), validation.kept_near(hardware)
    with fast_convolutions():
        state = _train_and_save(learner, training, validation, state, record, output, progress)

    network.load_state_dict(state.best_weights)
    messages.note(f"Trained on {len(training):,} rows. These figures are of the {len(validation):,} validation rows.")
    why = "had the lowest validation loss" if settings.keep == "best" else "was the last"
    messages.note(f"Epoch {state.best_epoch} of {state.epoch} {why}, and is in {output}.")
    if state.epoch < settings.epochs:
        messages.note(f"Stopped early, after {counted(state.epoch - state.best_epoch, 'epoch')} with no lower one.")
    results = results_of([Entry(output.name, "model", learner.predict(validation))], labelling, seed=settings.seed)
    facts = {
        "config": str(config),
        "data": dataset.name,
        "seed": str(settings.seed),
        "kept": settings.keep,
        **dataset.describe(),
    }
    results = replace(results, curves=tuple(state.curves()))
    report = Report(**vars(results), command="train", fail_on_warning=fail_on_warning, provenance=facts)
    report = replace(report, paths=(config, output, *dataset.paths))
    state_path(output).unlink()
    return report.with_messages(messages)


def _train_and_save(
    learner: Learner,
    training: Examples,
    validation: Examples,
    start: RunState,
    record: TrainingRecord,
    output: Path,
    progress: Progress,
) -> RunState:
    """The state is written before the checkpoint, so that a checkpoint with none beside it is a finished one."""

    def write_best(state: RunState) -> None:
        save({"state_dict": state.best_weights, RECORD_KEY: encode_record(record)}, output)

    state = start
    if state.epoch:
        write_best(state)
    try:
        for state in run_epochs(learner, training, validation, start, progress):
            write_state(state, state_path(output))
            if state.best_epoch == state.epoch:
                write_best(state)
    except NonFiniteLossError as error:
        kept = f"It holds epoch {state.best_epoch}, the best so far" if state.epoch else "Nothing was written"
        again = ", then pass --force" if output.exists() else ""
        raise InputError(f'{output}: {error}. {kept}. Lower "learning_rate" or standardise the data{again}.') from error
    return state


def _check_output(output: Path, force: bool, inputs: Sequence[Path]) -> None:
    if output.is_dir():
        raise InputError(f"{output}: is a folder. Give -o the name of a file.")
    if output.suffix in TELLING_SUFFIXES:
        raise InputError(f"{output}: training writes with torch.save, not in that format. End the name in .pt.")
    refuse_overwriting(output, inputs)
    check_writable(output)
    if output.exists() and not force and not state_path(output).exists():
        raise InputError(f"{output}: exists already. Choose another name with -o, or pass --force to replace it.")


def _count_outputs(network: nn.Module, inputs: Tensor, config: Path) -> int:
    try:
        with torch.no_grad():
            return forward(network.eval(), inputs).shape[1]
    except Exception as error:  # the network may be the user's own code
        raise InputError(
            f"{config}: the network cannot take rows of shape {tuple(inputs.shape[1:])} ({first_line(error)}). "
            'Check "arch_args" and "data".'
        ) from error


def _fingerprint(settings: TrainingConfig, network: nn.Module, *parts: Examples) -> str:
    """Paths are left out, so that a run can be resumed from another folder."""
    unset = {"keep"} - settings.model_fields_set  # runs that began before there was such a key must resume too
    digest = hashlib.sha256(settings.model_dump_json(exclude={"arch", "data", "pretrained", *unset}).encode())
    shapes = {key: tuple(tensor.shape) for key, tensor in network.state_dict().items()}
    digest.update(repr((Path(settings.arch).name, shapes)).encode())
    for examples in parts:
        digest.update(repr((examples.preprocessing, examples.rows.cache_scope())).encode())
        digest.update(examples.rows.ids(labelled=True).numpy().tobytes())
        digest.update(examples.targets.numpy().tobytes())
        digest.update(b"" if examples.rows.weights is None else examples.rows.weights.numpy().tobytes())
    return digest.hexdigest()
