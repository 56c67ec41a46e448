"""What ``evaluate`` and ``compare`` measure, print and write."""
