"""Looking beyond the draws, for what the chains may have missed."""
