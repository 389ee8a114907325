"""From raw text to tokens and ids."""
