"""Use the network as any Keras model: your own ids, tf.data and callbacks."""

import csv
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf import build_model

keras.utils.set_random_seed(0)
with Path(__file__).with_name("support_messages.csv").open(encoding="utf-8", newline="") as file:
    rows = list(csv.DictReader(file))
texts = [row["message"] for row in rows]
topics, labels = np.unique([row["topic"] for row in rows], return_inverse=True)

vectorize = keras.layers.TextVectorization()  # id 0 pads on the right, as the model expects
vectorize.adapt(texts[60:])
examples = tf.data.Dataset.from_tensor_slices((tf.cast(vectorize(texts), tf.int32), labels))
dev, train = examples.take(60).batch(50), examples.skip(60).shuffle(len(rows)).batch(25)

# Mode "rand" uses only the matrix's shape. For the other modes, fill it with word vectors.
model = build_model(np.zeros((vectorize.vocabulary_size(), 100)), len(topics), mode="rand")
stop = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
model.fit(train, validation_data=dev, epochs=40, callbacks=[stop], shuffle=False, verbose=2)

model.save("support.keras")
_, accuracy = keras.models.load_model("support.keras").evaluate(dev, verbose=0)
print(f"dev accuracy {accuracy:.2f}")
