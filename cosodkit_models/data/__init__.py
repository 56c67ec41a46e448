"""Pictures and masks: finding, reading and batching them."""
