"""One floating-point precision for a whole study, on whichever machines its jobs run."""

import time
from contextlib import suppress

from parafovea.study.model import Study


def resolve_precision(study: Study, proposal: str | None = None) -> str | None:
    """Return the precision. With `auto` and no artifacts, the invocation's first proposal wins."""
    if study.settings.precision != "auto":
        return study.settings.precision
    if study.invocation.precision:
        return study.invocation.precision
    path = study.paths.get_invocation_file(study.invocation.invocation_id).with_suffix(".precision")
    if proposal:
        with suppress(FileExistsError), path.open("x") as file:
            file.write(proposal)
    for _ in range(100):  # the first job may be between creating the file and writing it
        if not path.exists() or (proposal := path.read_text()):
            break
        time.sleep(0.1)
    return proposal
