"""What the commands write for each picture."""
