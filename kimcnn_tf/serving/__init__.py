"""Saving a model as a version that TF Serving can load, with raw texts as its input.

save      where to start: adds a version folder to a base path
export    writes that folder's SavedModel: its signatures and its warm-up requests
graph     reads the weights as a server loads the model, and computes probabilities from texts
windows   pools that graph's windows a block at a time, from a precomputed table
"""
