"""Work on stored files: recording, evaluation, calibration, comparison and reports."""
