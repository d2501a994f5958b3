"""Cache keys for the outputs of a frozen network."""

import hashlib
import json
from typing import Any

import keras
from keras import ops


def compute_fingerprint(settings: Any, network: keras.layers.Layer) -> str:
    """A hash of the network's weights, and of the `settings` that also determine its output."""
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
    for weight in network.weights:
        digest.update(ops.convert_to_numpy(weight).tobytes())
    return digest.hexdigest()[:16]
