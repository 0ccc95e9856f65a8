"""What is done with a model besides sampling it: prediction, calibration, modes and export."""
