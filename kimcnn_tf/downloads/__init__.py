"""All that is fetched from the network, and the cache that keeps it.

files   where to start: the cache's folder, and data files that are verified by checksum
hub     a pretrained model's files, from the Hugging Face hub or from a local folder
"""
