"""What ``predict`` writes."""
