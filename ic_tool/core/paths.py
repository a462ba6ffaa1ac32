"""Paths as they are stored in files that leave the user's machine."""

from pathlib import Path


def without_outer_folders(path: Path) -> str:
    """For a file that must be found again: from the working folder if it lies below that, else by its name alone."""
    if path.is_absolute():
        path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else Path(path.name)
    return path.as_posix()


def found_again(stored: str, model: Path) -> Path:
    """Such a path: from the working folder, else beside the model."""
    places = (Path(stored), model.parent / stored, model.parent / Path(stored).name)
    return next((each for each in places if each.exists()), places[0])
