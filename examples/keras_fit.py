"""Use the network as any Keras model, from raw texts to a TF Serving version."""

import csv
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from kimcnn_tf import Vocabulary, build_model

keras.utils.set_random_seed(0)
with Path(__file__).with_name("support_messages.csv").open(encoding="utf-8", newline="") as file:
    rows = list(csv.DictReader(file))
texts = [row["message"] for row in rows]
topics, labels = np.unique([row["topic"] for row in rows], return_inverse=True)

vocabulary = Vocabulary(texts[60:])
examples = tf.data.Dataset.from_tensor_slices((vocabulary.encode(texts), labels))
dev, train = examples.take(60).batch(50), examples.skip(60).shuffle(len(rows)).batch(25)

model = build_model(vocabulary.embeddings, len(topics), widths=(1, 2, 3))
model.fit(train, validation_data=dev, epochs=12, shuffle=False, verbose=2)

classifier = vocabulary.classifier(model, topics)
print("saved", classifier.save("saved_models/support"))
print(f"dev accuracy {classifier.score(texts[:60], topics[labels[:60]]):.2f}")
