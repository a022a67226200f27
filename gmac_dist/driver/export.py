"""Writing a stored policy as ONNX."""

from os import PathLike
from pathlib import Path
from typing import Unpack

from gmac_dist.agent.export import export_onnx
from gmac_dist.config.consent import OwnCode
from gmac_dist.driver.saved import Which, load
from gmac_dist.errors import RefusedError
from gmac_dist.runs.files import output_folder, write_atomically


def export(
    path: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    checkpoint: Which = "latest",
    **code: Unpack[OwnCode],
) -> Path:
    """Write the policy, preprocessing included, to `out` or to policy.onnx in the run folder."""
    policy, file = load(path, checkpoint=checkpoint, **code), Path(out or Path(path, "policy.onnx"))
    if file.suffix.lower() != ".onnx" or file.is_dir():
        raise RefusedError(f"A model is written to an .onnx file, which {file} is not.")
    file = output_folder(file.parent) / file.name
    write_atomically(file, export_onnx(policy))
    return file
