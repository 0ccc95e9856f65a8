"""The kernels: values that a plan holds, each with the state that it needs in a chain."""
