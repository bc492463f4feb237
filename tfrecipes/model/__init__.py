"""The data that flows through a job: samples, images, objects and records."""
