"""Library kernels: special functions, random numbers and the leapfrog chain."""
