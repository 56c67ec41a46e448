"""A recipe as a network: building, running, describing and saving it."""
