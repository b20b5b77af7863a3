"""Recognise splits in the names of directories, files and columns."""

import re
from functools import lru_cache

SPLITS = ("train", "val", "test")
SPLITS_BY_DIRECTORY_NAME = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
}
SPLITS_BY_DIRECTORY_NAME |= dict.fromkeys(("val", "valid", "validation"), "val")
_SPLIT_WORDS = SPLITS_BY_DIRECTORY_NAME | {"dev": "val"}
_SPLIT_WORDS |= dict.fromkeys(("eval", "evaluation", "holdout", "heldout"), "test")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def split_into_words(name: str) -> list[str]:
    """Return the lowercase ASCII words of a name in snake case, camel case or plain text."""
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def guess_split(name: str) -> str | None:
    """Return the one split that a name such as `seg_train`, `val2017` or `is_valid` mentions."""
    words = (word.removesuffix("set") for word in split_into_words(name))
    splits = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def get_directory_split(path: str) -> str | None:
    """Return the split of the first directory in `path` that has a standard split name."""
    directories = path.lower().split("/")[:-1]
    return next(
        (
            SPLITS_BY_DIRECTORY_NAME[name]
            for name in directories
            if name in SPLITS_BY_DIRECTORY_NAME
        ),
        None,
    )


def guess_path_split(path: str) -> str | None:
    guesses = map(guess_split, path.split("/"))
    return get_directory_split(path) or next(filter(None, guesses), None)
