"""From a checked model to steps that simple loops can run. `mhdsl.pipeline` puts these in order."""
