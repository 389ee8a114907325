"""Train with Keras's own `fit`, from raw texts to a TF Serving version."""

import csv
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf import Vocabulary, build_model

with Path(__file__).with_name("support_messages.csv").open(encoding="utf-8", newline="") as file:
    texts, labels = np.array(list(csv.reader(file))[1:]).T
classes, numbers = np.unique(labels, return_inverse=True)
train, dev = (texts[60:], labels[60:]), (texts[:60], labels[:60])

vocabulary = Vocabulary(train[0])
to_ids = vocabulary.layer()
rows = tf.data.Dataset.from_tensor_slices((texts, numbers))
batches = rows.skip(60).shuffle(10_000, seed=0).batch(50).map(lambda text, y: (to_ids(text), y))
dev_batches = rows.take(60).batch(50).map(lambda text, y: (to_ids(text), y))

model = build_model(vocabulary.embeddings, len(classes), recipe="default", seed=0)
stopping = keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True)
model.fit(batches, validation_data=dev_batches, epochs=30, callbacks=[stopping], verbose=2)

classifier = vocabulary.classifier(model, classes, train=train, dev=dev)
print("saved", classifier.save("saved_models/support"))
print(f"dev accuracy {classifier.score(*dev):.2f}")
