"""`GaussianProcess`, `Spline` and `ICAR`. Each is written as steps from coefficients that are Gaussian."""
