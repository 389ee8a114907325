"""A script's own `fit`, beside the command and beside stock Keras.

Usage: python benchmarks/fit.py DATA [accuracy] [steps]

`accuracy` runs the example's script on MR's first fold, TREC, and CLINC150 with 20 labels a class.
`steps` times training steps on the last of those. `corpora.py` lists the files in DATA.
"""

import os
import statistics
import sys
import time
from pathlib import Path

import corpora
import numpy as np
from accuracy import load_task

from kimcnn_tf import TextClassifier
from kimcnn_tf.progress import start_tensorflow

# oneDNN would make the stock layers' gradient many times slower.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
start_tensorflow()

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

from kimcnn_tf import Vocabulary, build_encoder, build_model  # noqa: E402
from kimcnn_tf.training.rows import without_autotuning  # noqa: E402

BATCH = 50
ROUNDS = 5
LOSS = "sparse_categorical_crossentropy"


def script(rows):
    """Train as examples/keras_fit.py does, with a tenth of the rows as dev rows."""
    parts = corpora.split(rows, test_size=0.1, stratify=rows.labels)
    classes = sorted(set(rows.labels))
    vocabulary = Vocabulary(parts.train.texts)
    to_ids = vocabulary.layer()

    def batches(part):
        numbers = np.searchsorted(classes, part.labels)
        examples = tf.data.Dataset.from_tensor_slices((part.texts, numbers))
        return examples.shuffle(10_000, seed=0).batch(BATCH).map(lambda x, y: (to_ids(x), y))

    model = build_model(vocabulary.embeddings, len(classes), recipe="default", seed=0)
    stopping = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
    dev_batches = batches(parts.test)
    model.fit(
        batches(parts.train),
        validation_data=dev_batches,
        epochs=30,
        callbacks=[stopping],
        verbose=0,
    )
    train = (parts.train.texts, parts.train.labels)
    return vocabulary.classifier(
        model, classes, train=train, dev=(parts.test.texts, parts.test.labels)
    )


def accuracy(data):
    """Print the test accuracy of the command's training and of the script, on the same rows."""
    print("| Task | The command | The script |\n|---|---|---|")
    for name in ("mr", "trec", "clinc20"):
        task = load_task(name, data, run=0)
        models = [TextClassifier().fit(task.train.texts, task.train.labels), script(task.train)]
        scores = [100 * model.score(task.test.texts, task.test.labels) for model in models]
        print(f"| {name} | {scores[0]:.1f} | {scores[1]:.1f} |", flush=True)


def steps(data):
    """Print the CPU time of a step of each contender, which take turns."""
    rows = load_task("clinc20", data, run=0).train
    classes, numbers = np.unique(rows.labels, return_inverse=True)
    vocabulary = Vocabulary(rows.texts)
    ids = vocabulary.encode(rows.texts)

    def dataset(inputs):
        examples = tf.data.Dataset.from_tensor_slices((inputs, numbers))
        return without_autotuning(examples.shuffle(len(ids), seed=0).batch(BATCH).repeat())

    def plain(optimizer, stock):
        model = build_model(vocabulary.embeddings, len(classes))
        if stock:
            model = keras.Model(model.input, model.output)
            model.compile(optimizer or keras.optimizers.Adadelta(1.0, epsilon=1e-6), LOSS)
        elif optimizer:
            model.compile(optimizer, LOSS)
        return model, dataset(ids)

    def with_second_input(optimizer, stock):
        encoder = build_encoder(np.array(vocabulary.embeddings) if stock else vocabulary.embeddings)
        encoder.fast_path = not stock
        inputs = [keras.Input((None,), dtype="int32"), keras.Input((1,))]
        features = keras.layers.Concatenate()([encoder(inputs[0]), inputs[1]])
        model = keras.Model(inputs, keras.layers.Dense(len(classes), "softmax")(features))
        model.compile(optimizer, LOSS)
        return model, dataset((ids, np.ones((len(ids), 1), "float32")))

    kinds = {
        "`build_model`, with its Adadelta": (plain, None),
        "The same, compiled with Adam": (plain, "adam"),
        "`build_encoder` with a second input, and Adam": (with_second_input, "adam"),
    }
    contenders = {
        (name, stock): make(optimizer, stock)
        for name, (make, optimizer) in kinds.items()
        for stock in (False, True)
    }

    def milliseconds(name, stock):
        model, batches = contenders[name, stock]
        num_steps = 3 if stock else len(ids) // BATCH
        start = time.process_time()
        model.fit(batches, steps_per_epoch=num_steps, shuffle=False, verbose=0)
        return 1000 * (time.process_time() - start) / num_steps

    # The first round traces the steps, and shows Adam every word.
    rounds = [{key: milliseconds(*key) for key in contenders} for _ in range(ROUNDS + 1)][1:]
    medians = {key: statistics.median(times[key] for times in rounds) for key in contenders}
    first = medians[next(iter(contenders))]
    print("| Step | CPU ms | Times the first | Stock Keras, CPU ms |\n|---|---|---|---|")
    for name in kinds:
        ours = medians[name, False]
        print(f"| {name} | {ours:.0f} | {ours / first:.1f} | {medians[name, True]:.0f} |")


PARTS = {"accuracy": accuracy, "steps": steps}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]))
