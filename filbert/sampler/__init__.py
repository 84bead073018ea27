"""NUTS and HMC: the tree builder, warm-up, the drivers that place them, and the trace."""
