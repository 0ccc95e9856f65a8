"""How a density behaves far out: concavity, moments, and the morph that its tails call for."""
