#!/usr/bin/env python
"""Enter the head in its own list of running machines. own-machines.yaml runs this before Ray.

Version 1 of Ray's autoscaler does so itself. Version 2 does not, takes the head for dead, and from
then on adds no machine.
"""

from pathlib import Path

import yaml
from ray.autoscaler._private.local.node_provider import (
    LocalNodeProvider,
    record_local_head_state_if_needed,
)

config = yaml.safe_load((Path.home() / "ray_bootstrap_config.yaml").read_text())
record_local_head_state_if_needed(LocalNodeProvider(config["provider"], config["cluster_name"]))
