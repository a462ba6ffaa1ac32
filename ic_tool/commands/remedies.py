"""What a user does about a message. The pipeline names only the doubt, and the setting that it is about."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ic_tool.commands.settings import Settings
from ic_tool.core.errors import InputError
from ic_tool.core.messages import Doubt, Message, Messages

_MISMATCHES = (Doubt.COLUMNS, Doubt.INPUTS, Doubt.LABELS, Doubt.RETRAINING)
_ABOUT = {
    "features": "--features sets their order.",
    "text": "For a sentence pair, give both to --text.",
    "classes": "--classes sets that.",
    "tokenizer": "--tokenizer names another.",
    "max_length": "--max-length sets that.",
    "ignore": "Check --ignore too.",
    "group": "If production sees these same groups, pass --group none.",
    "sample_weight": "Name it with --sample-weight.",
    "unlabeled": "Calibrate the original again, with --prior estimate.",
    "decide": "--decide none goes without a rule.",
    "loss": "If ECE matters more to you than the loss, try --loss brier.",
    "use_training_rows": "--use-training-rows runs them.",
    "lr": "Lower --lr, leave it out, or use --solver exact.",
    "allow_mismatch": "To calibrate all the same, pass --allow-mismatch.",
    "all_rows": "--all-rows keeps them.",
    "threshold": "--threshold names production's.",
    "iou": "If production's NMS has another, pass --arch-arg iou=X.",
    "score_floor": "If production can lower it, pass --arch-arg score_thresh=0.001 (Faster R-CNN: box_score_thresh).",
    "batch_size": "If rows come one at a time, pass --batch-size 1.",
}
_ANSWERS = {
    Doubt.SHARES: "Pass --prior with production's shares, or --prior rows if these rows have them.",
    Doubt.UNSEEN: "If the model was never trained on them, name their split in a spec, or pass --accept unseen.",
    Doubt.WORSE: "To go on all the same, pass --accept worse.",
}


def messages_for(settings: Settings, earlier: Iterable[Message] = ()) -> Messages:
    return Messages(earlier, (*settings.accept, *_MISMATCHES * settings.allow_mismatch), _remedy)


@contextmanager
def wording_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not error.about:
            raise
        raise InputError(f"{error} {_ABOUT[error.about]}") from error


def _remedy(message: Message) -> str:
    own = _ABOUT[message.about] if message.about else ""
    if message.doubt is None:
        return own
    return f"{own} {_ANSWERS.get(message.doubt, f'If all is as it should be, pass --accept {message.doubt}.')}".strip()
