"""What is done with a model besides one fit: predictions, cross-validation, calibration and batches."""
