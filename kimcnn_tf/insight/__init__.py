"""What a model can tell you without labels. None of it needs TensorFlow or scikit-learn.

explain   the phrases behind a prediction, and a word's nearest neighbours
suggest   the texts that are most worth labelling
profile   whether new texts have drifted, and which of them each class gets
"""
