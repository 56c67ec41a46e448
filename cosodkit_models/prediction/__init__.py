"""From pictures to masks: ``predictor`` for a list of them, ``folder`` for files."""
