"""Where a study's report goes."""

from pathlib import Path

from gmac_dist.runs.files import output_folder
from gmac_dist.runs.folder import RunFolder, claim_new_path


def study_folder(out: Path | None, name: str) -> Path:
    if out:
        RunFolder(out).require_unused()
    return output_folder(out or claim_new_path(name))
