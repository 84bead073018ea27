"""All that is tuned before sampling. `docs/sampler.md` gives the method."""
