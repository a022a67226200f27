"""`gmac scale` across nodes in network namespaces, for rollouts and for gradients.

sudo python benchmarks/scale_nodes.py --out runs/scale-nodes
"""

import subprocess
import sys

from namespaces import HEAD, Network, isolate

isolate()
network = Network(nodes=2, delay_ms=0)
scale = "gmac scale Pong --algo a2c --workers 1,2 --vary send=rollouts,gradients --seconds 5"
scale += " --repeats 1"  # The bytes sent do not vary.
sys.exit(subprocess.call([*scale.split(), "--address", HEAD, *sys.argv[1:]]))
