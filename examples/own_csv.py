"""Train on your own CSV, score it, explain a prediction and save it for TF Serving.

support_messages.csv is model-written and model-labelled.
"""

import csv
from pathlib import Path

from sklearn.model_selection import train_test_split

from kimcnn_tf import TextClassifier

with Path(__file__).with_name("support_messages.csv").open(encoding="utf-8", newline="") as file:
    rows = list(csv.DictReader(file))
texts, labels = [row["message"] for row in rows], [row["topic"] for row in rows]
train_texts, test_texts, train_labels, test_labels = train_test_split(
    texts, labels, stratify=labels, random_state=0
)

classifier = TextClassifier(epochs=20).fit(train_texts, train_labels)
print(f"accuracy {classifier.score(test_texts, test_labels):.2f}")

(result,) = classifier.explain(["I was charged twice on my card this month"])
print(result["label"], [phrase["phrase"] for phrase in result["phrases"][:3]])
print("saved", classifier.save("saved_models/support"))
