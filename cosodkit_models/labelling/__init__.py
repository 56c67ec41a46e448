"""From a folder of masks to annotations: reviewing and exporting."""
