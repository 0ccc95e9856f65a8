"""Plots, described once and drawn as SVG for reports or by matplotlib."""
