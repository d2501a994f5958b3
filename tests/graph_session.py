"""Runs exports as TF Serving does: in a graph session, by signature name, and without importing this project.

python tests/graph_session.py saved_models/NAME/VERSION    prints the responses to its warm-up requests
python tests/graph_session.py -                            does so for each export that standard input lists
python tests/graph_session.py saved_models                 checks the latest version of each model
"""

import json
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog


def run_warm_up_requests(export):
    """Returns the outputs of each signature, by its name."""
    records = tf.data.TFRecordDataset(f"{export}/assets.extra/tf_serving_warmup_requests").as_numpy_iterator()
    requests = [PredictionLog.FromString(record).predict_log.request for record in records]
    responses = {}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(export)).signature_def
        for request in requests:
            signature = signatures[request.model_spec.signature_name]
            feed = {signature.inputs[key].name: tf.make_ndarray(batch) for key, batch in request.inputs.items()}
            outputs = session.run({key: tensor.name for key, tensor in signature.outputs.items()}, feed)
            responses[request.model_spec.signature_name] = {key: np.asarray(x).tolist() for key, x in outputs.items()}
    return responses


def serialize_responses(responses):
    """Like the REST API, this rejects NaN and invalid UTF-8."""
    return json.dumps(responses, default=bytes.decode, allow_nan=False)


def check_latest_exports(directory):
    graph_files = sorted(directory.glob("*/[0-9]*/saved_model.pb"), key=lambda path: int(path.parent.name))
    latest_exports = {path.parents[1]: path.parent for path in graph_files}
    if not latest_exports:
        sys.exit(f"{directory} contains no exports. Run `zoo train` or `zoo export` first.")
    has_failed = False
    for export in sorted(latest_exports.values()):
        try:
            responses = run_warm_up_requests(export)
            serialize_responses(responses)
            print(f"{export}: {', '.join(responses)} ran on TensorFlow {tf.__version__}", flush=True)
        except (tf.errors.OpError, RuntimeError, ValueError) as error:
            print(f"{export}: FAILED on TensorFlow {tf.__version__}: {error}", flush=True)
            has_failed = True
    sys.exit(has_failed)


def main(argument):
    sys.modules.update(zoo=None, training=None)  # Importing either package now raises an error.
    if argument == "-":
        for line in sys.stdin:
            print(serialize_responses(run_warm_up_requests(line.rstrip("\n"))), flush=True)
    elif Path(argument, "saved_model.pb").exists():
        print(serialize_responses(run_warm_up_requests(argument)))
    else:
        check_latest_exports(Path(argument))


if __name__ == "__main__":
    main(sys.argv[1])
