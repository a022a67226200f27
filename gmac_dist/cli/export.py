"""Write a run's policy and critic as one ONNX model, preprocessing included."""

from argparse import ArgumentParser
from typing import Any

from gmac_dist.cli.flags import add_checkpoint, add_run_arguments


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    add_checkpoint(parser)
    parser.add_argument("--out", metavar="FILE", help="Where to write (policy.onnx in DIR).")


def run(**options: Any) -> None:
    from gmac_dist.driver.export import export

    print(f"Model: {export(**options)}")
